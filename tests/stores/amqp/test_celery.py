"""An app that only changes its URL, under real workers."""

import json
import signal
import time

import pytest
from celery import Celery, chain

pytestmark = pytest.mark.xdist_group("rabbitmq")

APP = """
@app.task(name="add")
def add(x, y):
    return x + y

@app.task(name="flaky", bind=True)
def flaky(self):
    note(time.time())
    if not self.request.retries:
        raise self.retry(countdown=0.5)
    return "second try"

@app.task(name="slow", acks_late=True)
def slow(number):
    note(number)
    gate("finish")
"""


@pytest.mark.smoke
@pytest.mark.parametrize(
    "pool",
    ["prefork", *(pytest.param(pool, marks=pytest.mark.long) for pool in ("solo", "threads", "gevent"))],
)
def test_results_canvas_retries_control_and_events(project, rabbit, open_broker, pool):
    project.write_app(APP, rabbit.url(), result_backend="rpc://")
    worker = project.worker("-E", pool=pool)
    app = project.client()
    assert chain(app.signature("add", (1, 2)), app.signature("add", (4,)))().get(timeout=30) == 7

    app.send_task("add", (1, 1), countdown=3600)
    assert app.send_task("flaky").get(timeout=30) == "second try"
    first, second = project.notes()
    assert second - first >= 0.5
    assert app.control.inspect([worker.name], timeout=30).scheduled() == {worker.name: []}
    assert open_broker(rabbit.url()).store.counts("celery").delayed == 1
    assert app.control.purge() == 1

    with app.connection_for_read() as connection:
        results = []
        events = app.events.Receiver(
            connection, {"task-succeeded": lambda event: results.append(event["result"])}
        )
        events.on_consume_ready = lambda *args, **kwargs: app.send_task("add", (20, 22))
        assert any("42" in results for _ in events.itercapture(timeout=30))

    app.control.shutdown()
    assert worker.wait() == 0


def test_tasks_are_envelopes_and_those_of_an_amqp_producer_still_run(project, rabbit):
    project.write_app(APP, rabbit.url())
    project.open_gate("finish")
    project.client().send_task("slow", [1])
    assert json.loads(rabbit.take("celery").body)["message"]["payload"] == [1]
    with Celery(broker=rabbit.url("amqp"), set_as_current=False) as stock:
        stock.send_task("slow", [2])
        stock.pool.force_close_all(close_pool=False)
    project.worker()
    assert project.wait_for_notes(1) == [2]


def test_a_406_stops_the_worker_with_its_explanation(project, rabbit):
    rabbit.php("hermes5", "hermes", "send", "job", "[]")
    project.write_app(APP, rabbit.url())
    worker = project.worker("-Q", "hermes", wait=False)
    assert worker.wait() != 0
    assert "set the transport option durable=false" in worker.log
    assert rabbit.depth("hermes") == 1


def test_a_stopping_worker_returns_what_it_prefetched_with_no_crash_counted(project, rabbit, open_broker):
    project.write_app(APP, rabbit.url())
    for number in range(3):
        project.client().send_task("slow", [number])
    worker = project.worker(pool="prefork", concurrency=1)
    worker.wait_for(lambda: project.notes() and worker.log.count(" received") == 3)
    worker.send(signal.SIGTERM)
    worker.wait_for_log("Warm shutdown")
    project.open_gate("finish")
    assert worker.wait() == 0
    left = open_broker(rabbit.url()).store.claim(["celery"], 10)
    assert [claim.crashes for claim in left] == [0] * (3 - len(project.notes())) != []


@pytest.mark.long
def test_workers_mingle_and_gossip(project, rabbit):
    project.write_app(APP, rabbit.url())
    first = project.worker(social=True, pool="prefork")
    second = project.worker(social=True, pool="prefork")
    first.wait_for_log(f"sync with {second.name}")


@pytest.mark.long
def test_celerys_own_quorum_queues(project, rabbit):
    project.write_app(APP, rabbit.url(), result_backend="rpc://", task_default_queue_type="quorum")
    project.worker()
    sent = time.time()
    assert project.client().send_task("add", (1, 2), countdown=1).get(timeout=30) == 3
    assert time.time() >= sent + 1
    assert rabbit.queues()["celery"]["type"] == "quorum"
