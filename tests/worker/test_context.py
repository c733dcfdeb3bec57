"""Laravel's Context, through a real worker."""

import pytest

from kombu_hermes import Message
from tests.store_fixtures import each_backend

APP = r"""
@hermes.handler(r"App\Parent", max_retries=1, retry_delay=0)
def parent(message):
    note(dict(message.context))
    if not message.retries:
        raise OSError
    hermes.emit(r"App\Child")

@hermes.handler(r"App\Child")
async def child(message):
    note(dict(message.context))
    hermes.emit("grandchild")

@hermes.handler("grandchild")
def grandchild(message):
    note(dict(message.context))
"""


@each_backend(only=["laravel", "laravel_sql"], quick=["laravel"])
@pytest.mark.parametrize("pool", ["prefork", pytest.param("gevent", marks=pytest.mark.long)])
def test_it_reaches_the_retry_and_what_is_emitted_but_not_the_next_job(project, write_app, queues, pool):
    write_app(APP)
    queues.send(Message(r"App\Parent", context={"tenant": "acme"}))
    project.worker(pool=pool, concurrency=1)
    assert project.wait_for_notes(4) == [{"tenant": "acme"}] * 4

    queues.emit(r"App\Child")

    assert project.wait_for_notes(6)[4:] == [{}, {}]
