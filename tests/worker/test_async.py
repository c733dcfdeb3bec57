"""``async def`` handlers."""

import asyncio

import pytest
from celery import Celery

from celery_hermes import Hermes
from tests.store_fixtures import each_backend

APP = """
import asyncio
from celery.exceptions import SoftTimeLimitExceeded

@hermes.on_error
def report(message, error):
    note([message.type, type(error).__name__])

loops = []  # These are kept, since a new loop could get the id of one that was collected.

@hermes.handler("flaky", max_retries=2, retry_delay=0)
async def flaky(message):
    await asyncio.sleep(0.01)
    loops.append(asyncio.get_running_loop())
    note(["loop", id(loops[-1])])
    if message.retries < 2:
        raise OSError

@hermes.handler("cancelled")
async def cancelled(message):
    raise asyncio.CancelledError

@hermes.handler("soft", soft_time_limit=0.3)
async def soft(message):
    try:
        await asyncio.sleep(60)
    except SoftTimeLimitExceeded:
        await asyncio.sleep(0.01)
        note(["cleaned up"])
        raise

@hermes.handler("hard", time_limit=0.3)
async def hard(message):
    await asyncio.sleep(60)
"""


@each_backend(only=["disk"])
@pytest.mark.parametrize(
    "pool",
    [
        "prefork",
        "gevent",
        *(pytest.param(each, marks=pytest.mark.long) for each in ["solo", "threads", "eventlet"]),
    ],
)
def test_retries_hooks_and_time_limits_apply(project, write_app, queues, pool):
    write_app(APP)
    queues.emit("flaky")
    project.worker(pool=pool, concurrency=1)
    notes = project.wait_for_notes(5)
    loops = [each[1] for each in notes if each[0] == "loop"]
    assert len(loops) == 3 and len(set(loops)) == 1
    assert notes.count(["flaky", "OSError"]) == 2

    # Celery keeps a soft limit only on prefork, and a hard one also on gevent.
    failing = ["cancelled", *{"prefork": ["soft", "hard"], "gevent": ["hard"]}.get(pool, [])]
    for type in failing:
        queues.emit(type)
    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, len(failing)))

    assert [each[0] for each in project.notes()[5:] if len(each) == 2] == failing
    assert (["cleaned up"] in project.notes()) == ("soft" in failing)


def test_eager_mode_runs_one_from_plain_and_from_async_code():
    app = Celery(set_as_current=False)
    app.conf.update(task_always_eager=True, task_eager_propagates=True)
    hermes, ran = Hermes(app), []

    @hermes.handler("count")
    async def count(message):
        await asyncio.sleep(0)
        ran.append(message.payload["n"])
        if message.payload["n"]:
            hermes.emit("count", {"n": message.payload["n"] - 1})

    hermes.emit("count", {"n": 2})

    assert ran == [2, 1, 0]


def test_hooks_may_be_async_too():
    """A coroutine is true, so one that nobody awaited would discard every message, or retry it."""
    app = Celery(set_as_current=False)
    app.conf.task_always_eager = True
    hermes, seen = Hermes(app), []

    @hermes.discard_when
    async def is_obsolete(message):
        return message.payload["old"]

    @hermes.on_error
    async def report(message, error):
        seen.append(type(error))

    @hermes.pause_when
    async def in_maintenance():
        return False

    async def can_retry(message, error):
        return not message.retries

    @hermes.handler("job", max_retries=5, can_retry=can_retry)
    async def job(message):
        seen.append(message.payload)
        raise OSError

    hermes.emit("job", {"old": True})
    hermes.emit("job", {"old": False})

    assert seen == [{"old": False}, OSError] * 2
    assert not hermes.hooks.pauses()
