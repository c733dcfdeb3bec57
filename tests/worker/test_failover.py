"""A list of brokers, of which the first is down."""

import json

import pytest

from tests.support.processes import free_port

APP = """
from celery_hermes import Hermes

hermes = Hermes(app)

@hermes.handler("job", max_retries=1, retry_delay=0)
def job(message):
    note(message.retries)
    assert message.retries
    hermes.emit("done")

hermes.handler("done")(lambda message: note("done"))
"""


@pytest.mark.smoke
@pytest.mark.parametrize("as_text", [False, True], ids=["list", "text"])
def test_emit_retries_and_the_commands_all_find_the_live_broker(project, redis_url, as_text):
    urls = [f"hermes-redis://127.0.0.1:{free_port()}/0", redis_url]
    project.write_app(APP, ";".join(urls) if as_text else urls)

    sent = project.python("-c", "import app; app.hermes.emit('job')")
    assert sent.returncode == 0, sent.stderr
    status = project.celery("-A", "app", "hermes", "status", "--json")
    assert json.loads(status.stdout)[0]["ready"] == 1, status.stderr

    project.worker(pool="prefork")
    assert project.wait_for_notes(3) == [0, 1, "done"]


@pytest.mark.xdist_group("rabbitmq")
def test_the_commands_use_the_apps_login_method(project, rabbit):
    project.write_app("", rabbit.url(), broker_login_method="EXTERNAL")

    status = project.celery("-A", "app", "hermes", "status")

    assert status.returncode == 1  # This server does not offer EXTERNAL, so PLAIN would have worked.
    assert "can offer: EXTERNAL" in status.stderr
