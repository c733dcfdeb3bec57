"""Tasks from a producer on plain amqp://, and what a worker here does with them."""

import time

import pytest
from celery import Celery

from tests.support.project import close_pools

pytestmark = pytest.mark.xdist_group("rabbitmq")

APP = """
@app.task(name="picky", bind=True, acks_late=True)
def picky(self, value):
    note([value, self.request.retries])
    if value == "retry" and not self.request.retries:
        raise self.retry(countdown=0.2)
    if isinstance(value, float) and time.time() < value:
        note("too early")
    if value == "slow":
        gate("finish")
    if value == "raise" and not os.path.exists("mended.gate"):
        raise ValueError("no luck")
    return value

@app.task(name="early")
def early():
    raise ValueError("no luck")
"""


@pytest.fixture
def stock(rabbit):
    with Celery(broker=rabbit.url("amqp"), set_as_current=False) as app:
        yield app
        close_pools(app)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        pytest.param({}, "threads", marks=pytest.mark.smoke),
        pytest.param({"task_protocol": 1}, "solo", marks=pytest.mark.long),
        pytest.param(
            {"task_serializer": "pickle", "task_compression": "gzip"}, "prefork", marks=pytest.mark.long
        ),
    ],
    ids=["json", "protocol-1", "pickle"],
)
def test_a_task_runs_is_retried_fails_and_is_replayed(project, rabbit, stock, settings, pool):
    project.write_app(APP, rabbit.url(), accept_content=["json", "pickle"])
    stock.conf.update(settings)
    worker = project.worker(pool=pool)
    for value in ("retry", "raise"):
        stock.send_task("picky", [value])
    assert sorted(project.wait_for_notes(3)) == [["raise", 0], ["retry", 0], ["retry", 1]]
    due = time.time() + 1
    stock.send_task("picky", [due], countdown=1)
    assert project.wait_for_notes(4)[-1] == [due, 0]
    project.wait_until(lambda: rabbit.depth("celery-failed") == 1)

    project.open_gate("mended")
    moved = project.celery(
        "-A", "app", "hermes", "move", "--queue", "celery-failed", "--to-queue", "celery", "--yes"
    )
    assert moved.returncode == 0, moved.stderr
    assert project.wait_for_notes(5)[4:] == [["raise", 0]]
    assert worker.stop() == 0
    assert (rabbit.depth("celery"), rabbit.depth("celery-failed")) == (0, 0)


def test_a_task_that_goes_back_is_still_one_for_a_stock_worker(project, rabbit, stock):
    project.write_app(APP, rabbit.url())
    sent = stock.send_task("picky", ["later"], countdown=3600, priority=3)
    worker = project.worker()
    worker.wait_for_log(" received")
    assert worker.stop() == 0
    back = rabbit.take("celery")
    assert (back.headers["id"], back.headers["hermes-crashes"]) == (sent.id, 0)
    assert (back.content_type, back.priority, back.body[:11]) == ("application/json", 3, b'[["later"],')


def test_a_task_too_big_for_an_envelope_keeps_its_headers_in_failed(project, rabbit, stock):
    project.write_app(APP, rabbit.url(), {"max_message_bytes": 100})
    sent = stock.send_task("picky", ["x"])
    project.worker()
    failed = rabbit.take("celery-failed")
    assert (failed.headers["id"], failed.body[:7]) == (sent.id, b'[["x"],')
    assert "max_message_bytes" in failed.headers["hermes-reason"]


def test_a_failed_task_expires(project, rabbit, stock):
    project.write_app(APP, rabbit.url(), {"keep_failed": 3})
    project.worker()
    stock.send_task("early")
    project.wait_until(lambda: rabbit.depth("celery-failed") == 1)
    project.wait_until(lambda: rabbit.depth("celery-failed") == 0)


def test_pool_threads_settle_at_once_and_after_a_reconnection(project, rabbit, stock):
    project.write_app(APP, rabbit.url(), worker_prefetch_multiplier=1)
    worker = project.worker(pool="threads", concurrency=1)
    stock.send_task("picky", ["slow"])
    project.wait_for_notes(1)
    close_pools(stock)
    rabbit.drop_connections()
    project.open_gate("finish")
    project.wait_for_notes(2)

    started, app = time.monotonic(), project.client()
    for number in range(60):
        app.send_task("picky", [number])
    project.wait_for_notes(62)
    assert time.monotonic() - started < 30  # An event loop that slept through each ack would take a minute.
    assert worker.stop() == 0
    assert rabbit.depth("celery") == 0
