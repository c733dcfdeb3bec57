"""Full queues and pauses: no message is lost, and none goes round in a loop."""

import contextlib
import json
import signal
import time

import kombu
import pytest

from kombu_hermes import Emitter, StoreUnavailable
from kombu_hermes.broker import Broker
from kombu_hermes.stores.values import Copy, Failure, Item
from kombu_hermes.transport.amqp import settler, transport
from kombu_hermes.transport.consumer.settlements import Replace
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("rabbitmq")

APP = """
from celery_hermes import Hermes
from kombu import Queue
from kombu.common import Broadcast

hermes = Hermes(app, forward_to="for_php")

@hermes.handler("job")
def job(message):
    note(message.payload)
    if message.payload == ["raise"]:
        raise ValueError("no luck")
"""
PAUSING = """
app.conf.task_queues = [Queue("files", auto_delete=True), Broadcast("news")]

@hermes.pause_when
def paused():
    return os.path.exists("paused")

@app.task(name="plain")
def plain(value):
    note(value)
    if value == "raise":
        raise ValueError("no luck")
"""
QUORUM = {"queue_type": "quorum", "priorities": {100: "jobs"}}


def declare_quorum(rabbit, queue, **policy):
    arguments = {"x-queue-type": "quorum"}
    rabbit.channel().queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)
    rabbit.set_policy(queue, policy)


def fill_up(emitter):
    """Publish until the queue refuses. A quorum queue takes a little more than its limit."""

    def is_refused():
        try:
            emitter.emit("job", ["filler"])
        except StoreUnavailable:
            return True

    wait_until(is_refused)


def drain_until(connection, condition):
    def drained():
        with contextlib.suppress(TimeoutError):
            connection.drain_events(timeout=0.05)
        return condition()

    wait_until(drained)


def test_messages_outlast_a_full_forward_queue_and_a_full_failed_queue(project, rabbit):
    rabbit.make_quorum_the_default()
    rabbit.channel().queue_declare("hermes", durable=True, auto_delete=False)
    rabbit.set_policy("hermes", {"delivery-limit": 2})
    for queue in ("for_php", "hermes-failed"):
        rabbit.fill(queue)
    project.write_app(APP, rabbit.url(), {"durable": True}, worker_prefetch_multiplier=5)
    with Emitter(rabbit.url()) as emitter:
        emitter.emit("job", ["raise"])
        for number in range(5):
            emitter.emit("other", [number])
        emitter.emit("job", ["behind them"])
    worker = project.worker("-Q", "hermes")

    assert project.wait_for_notes(2) == [["raise"], ["behind them"]]
    for queue in ("for_php", "hermes-failed"):
        rabbit.limit(queue, None)
    project.wait_until(lambda: (rabbit.depth("for_php"), rabbit.depth("hermes-failed")) == (5, 1))
    assert worker.stop() == 0
    assert (len(project.notes()), rabbit.depth("hermes")) == (2, 0)
    assert worker.log.count("to=for_php") < 50


@pytest.mark.parametrize("ending", ["release", "retry"])
def test_a_message_whose_own_queue_is_full_runs_again_without_a_requeue(rabbit, ending):
    declare_quorum(rabbit, "jobs", **{"max-length": 2, "overflow": "reject-publish", "delivery-limit": 1})
    url, received = rabbit.url("rabbitrun-amqp"), []
    with Emitter(url, **QUORUM) as emitter, kombu.Connection(url, transport_options=QUORUM) as connection:
        emitter.emit("job", ["first"])
        with connection.Consumer([kombu.Queue("jobs")], on_message=received.append, prefetch_count=1):
            drain_until(connection, lambda: received)
            fill_up(emitter)
            started = time.monotonic()
            for count in (2, 3):
                message = received[-1]
                copy = Copy(Item(message.raw.replace(b"first", b"again"), 0))
                message.requeue() if ending == "release" else message.settle(Replace((copy,)))
                drain_until(connection, lambda count=count: len(received) == count)
            assert time.monotonic() - started >= 2 * settler.RETRY_SECONDS
            received[-1].ack()
            drain_until(connection, lambda: len(received) == 4)
    again = ["first" if ending == "release" else "again"]
    assert [each.payload for each in received[:4]] == [["first"], again, again, ["filler"]]


def test_restarts_on_a_full_quorum_queue_end_in_failed_and_not_at_its_delivery_limit(rabbit):
    declare_quorum(rabbit, "jobs", **{"max-length": 1, "overflow": "reject-publish", "delivery-limit": 5})
    url, options = rabbit.url("rabbitrun-amqp"), QUORUM | {"max_deliveries": 3}
    with Emitter(url, **options) as emitter:
        emitter.emit("job", ["first"])
        for _ in range(4):
            with kombu.Connection(url, transport_options=options) as connection:
                wait_until(lambda: rabbit.depth("jobs"))
                if len(rabbit.queues()) == 1:
                    received = []
                    queue = kombu.Queue("jobs")
                    with connection.Consumer([queue], on_message=received.append, prefetch_count=1):
                        rabbit.limit("jobs", 0)
                        drain_until(connection, lambda received=received: received)
                        fill_up(emitter)
    assert b"first" in rabbit.take("jobs-failed").body


def test_with_quorum_delays_a_due_message_waits_for_room_in_its_queue(rabbit):
    rabbit.fill("private")
    with contextlib.closing(Broker(rabbit.url(), {"quorum_delays": True})) as broker:
        broker.store.put("private", Item(b"due", 0, execute_at=time.time() + 0.1))
        broker.store.put("witness", Item(b"later", 0, execute_at=time.time() + 0.5))
    assert (rabbit.take("witness").body, rabbit.depth("private")) == (b"later", 0)
    rabbit.limit("private", None)
    assert rabbit.take("private").body == b"due"


def test_a_replacement_that_is_refused_half_way_stores_each_copy_once(rabbit):
    rabbit.fill("hermes-failed")
    with Emitter(rabbit.url()) as emitter, kombu.Connection(rabbit.url()) as connection:
        emitter.emit("job")
        message = wait_until(kombu.Queue("hermes")(connection).get)
        message.settle(Replace((Copy(Item(b"ready", 0)), Copy(Item(b"failed", 0), Failure("why")))))
        connection.connection.settler.retry()
        rabbit.limit("hermes-failed", None)
        drain_until(connection, lambda: rabbit.depth("hermes-failed"))
    assert rabbit.depth("hermes") == 1


@pytest.mark.parametrize("pool", ["prefork", pytest.param("gevent", marks=pytest.mark.long)])
def test_a_pause_keeps_auto_deleted_and_broadcast_queues_with_their_tasks(project, rabbit, pool):
    project.write_app(APP + PAUSING, rabbit.url())
    worker = project.worker(pool=pool, concurrency=1)
    app = project.client()
    app.conf.task_queues = [kombu.Queue("files", auto_delete=True), kombu.common.Broadcast("news")]
    for turn in (1, 2):
        (project.path / "paused").touch()
        worker.wait_for(lambda turn=turn: worker.log.count("is paused") == turn)
        assert app.control.ping([worker.name], timeout=30)  # The event loop has acted on the pause.
        for number in range(10):
            app.send_task("plain", [number], queue="files")
        app.send_task("plain", ["news"], queue="news")
        assert len(project.notes()) == 11 * (turn - 1)
        (project.path / "paused").unlink()
        notes = project.wait_for_notes(11 * turn)[-11:]
        notes.remove("news")
        assert (notes if pool == "prefork" else sorted(notes)) == list(range(10))

    app.send_task("plain", ["raise"], queue="news")
    app.send_task("plain", ["raise"], queue="files")
    assert json.loads(rabbit.take("files-failed").body)["message"]["type"] == "plain"
    project.wait_for_notes(24)
    assert worker.stop() == 0
    project.wait_until(lambda: sorted(rabbit.queues()) == ["files-failed", "hermes"])


@pytest.mark.parametrize("is_consuming", [False, True])
def test_closing_against_a_silent_server_costs_one_timeout_of_each_kind(rabbit, monkeypatch, is_consuming):
    monkeypatch.setattr(transport, "CLOSE_SECONDS", 0.3)
    monkeypatch.setattr("kombu_hermes.stores.amqp.link._CONNECT_TIMEOUT", 0.3)
    with Emitter(rabbit.url()) as emitter:
        for _ in range(100):
            emitter.emit("job")
    connection, held = kombu.Connection(rabbit.url()), []
    if is_consuming:
        connection.Consumer([kombu.Queue("hermes")], on_message=held.append).consume()
        drain_until(connection, lambda: len(held) == 100)
    else:
        held = [kombu.Queue("hermes")(connection).get() for _ in range(100)]
    with rabbit.server.frozen():
        started = time.monotonic()
        for message in held[:50]:
            message.requeue()
        connection.release()
        assert time.monotonic() - started < 10  # A timeout for each message would make it 30.
    wait_until(lambda: rabbit.depth("hermes") == 100)


@pytest.mark.long
def test_a_worker_stops_although_the_server_never_answers(project, rabbit):
    project.write_app(APP + "    gate('finish')", rabbit.url(), worker_prefetch_multiplier=40)
    with Emitter(rabbit.url()) as emitter:
        for _ in range(40):
            emitter.emit("job")
    worker = project.worker(pool="prefork", concurrency=1)
    worker.wait_for(lambda: worker.log.count(" received") == 40)
    with rabbit.server.frozen():
        worker.send(signal.SIGTERM)
        project.open_gate("finish")
        assert worker.wait(90) == 0
    project.wait_until(lambda: rabbit.depth("hermes") >= 39)
