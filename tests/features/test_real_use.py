"""Faults that real use found, each with its siblings. Stock redis:// is the reference."""

import json
import shutil
import signal
import sys
import time

import pytest
from celery import Celery
from celery.exceptions import TaskRevokedError
from kombu import Connection, Exchange, Queue

from kombu_hermes import Emitter
from kombu_hermes.stores.values import State
from kombu_hermes.transport.routing import revokes
from tests.features.tasks import TASKS
from tests.store_fixtures import Backend, each_backend
from tests.store_fixtures.redis import RedisServer
from tests.stores.redis.proxy import Proxy
from tests.support.project import close_pools

both_stores = each_backend(only=("disk", "redis"))
with_mailboxes = each_backend(only=("disk", "redis", "amqp"))
on_disk = each_backend(only=["disk"])
HERMES = """
    from celery_hermes import Hermes
    hermes = Hermes(app)
"""


@on_disk
@pytest.mark.parametrize(("flags", "left"), [((), 1), (("-X", "other"), 1), (("-Q", "hermes,celery"), 0)])
def test_purging_at_the_start_spares_phps_queue_unless_it_is_named(project, write_app, url, flags, left):
    write_app(HERMES).send_task("record", ["Celery's"])
    with Emitter(url) as emitter:
        emitter.emit("record", ["PHP's"])
        project.worker("--purge", *flags)
        emitter.emit("record", ["later"])

    project.wait_until(lambda: "later" in project.notes())
    assert project.notes() == ["PHP's"] * left + ["later"]


@on_disk
def test_a_task_that_purges_spares_phps_queue_too(project, write_app, url):
    source = """
    @app.task(name="purge")
    def purge():
        return app.control.purge()
    """
    app = write_app(HERMES + source)
    app.send_task("record", ["Celery's"], countdown=100)
    with Emitter(url) as emitter:
        emitter.emit("record", ["PHP's"], countdown=100)
    project.worker()

    assert app.send_task("purge").get(30) == 1


@both_stores
@pytest.mark.filterwarnings("ignore:.*x-expires, which has no effect")
def test_tasks_outlive_their_worker_however_their_queue_was_declared(project, write_app):
    declarations = [
        {"auto_delete": True},
        {"auto_delete": True, "durable": False, "exchange": "tasks", "routing_key": "files"},
        {"durable": False, "expires": 0.01},
        {"exclusive": True},
    ]
    source = f"""
    from kombu import Queue
    app.conf.task_queues = [Queue(f"files{{n}}", **each) for n, each in enumerate({declarations})]
    """
    app = write_app(source)
    app.conf.task_queues = [Queue(f"files{n}", **each) for n, each in enumerate(declarations)]
    for queue in app.conf.task_queues:
        app.send_task("record", [f"before {queue.name}"], queue=queue.name)
    worker = project.worker()
    project.wait_for_notes(4)
    assert worker.stop() == 0
    for queue in app.conf.task_queues:
        app.send_task("record", [f"between {queue.name}"], queue=queue.name)
    with app.connection_for_write() as connection:  # A producer that comes and goes.
        for queue in app.conf.task_queues:
            queue(connection).declare()

    project.worker()

    assert len(set(project.wait_for_notes(8))) == 8


TOPICS = """
    from kombu import Exchange, Queue
    from kombu.common import Broadcast
    app.conf.task_queues = [Queue("logs", Exchange("topics", "topic"), "log.#"), Broadcast("all")]
"""


def assert_hears_everything(project, app, worker, word):
    def has_heard():
        for exchange in (Exchange("topics", "topic"), Exchange("all", "fanout")):
            options = {"exchange": exchange.name, "routing_key": "log.a", "exchange_type": exchange.type}
            with app.producer_or_acquire() as producer:
                task = app.amqp.as_task_v2(word, "record", [f"{word} {exchange.name}"])
                producer.publish(task.body, headers=task.headers, **options)
        time.sleep(0.2)
        return {f"{word} topics", f"{word} all"} <= set(project.notes())

    project.wait_until(has_heard)
    project.wait_until(lambda: app.control.ping([worker.name], timeout=1))


@both_stores
def test_a_live_worker_restores_what_it_declared(project, write_app, request, backend, directory):
    app = write_app(TOPICS, result_backend=None)
    worker = project.worker()
    assert_hears_everything(project, app, worker, "before")

    if backend.name == "disk":
        shutil.rmtree(directory, ignore_errors=True)
    else:
        request.getfixturevalue("redis_client").flushall()

    assert_hears_everything(project, app, worker, "after")


@both_stores
def test_a_worker_hears_broadcasts_again_after_a_pause(project, write_app):
    source = """
    hermes.pause_when(lambda: os.path.exists("paused.gate") and not os.path.exists("resumed.gate"))
    """
    app = write_app(TOPICS + HERMES + source)
    worker = project.worker()
    project.open_gate("paused")
    worker.wait_for_log("The worker is paused")
    assert app.control.ping([worker.name], timeout=30)  # The event loop has acted on the pause by now.
    project.open_gate("resumed")

    assert_hears_everything(project, app, worker, "after")


@pytest.mark.smoke
@with_mailboxes
@pytest.mark.parametrize("pool", ["solo", pytest.param("gevent", marks=pytest.mark.long)])
def test_two_workers_of_one_name_both_hear_and_celery_warns(project, write_app, pool):
    app = write_app()
    workers = [project.worker("-n", "same@test", pool=pool) for _ in range(2)]
    project.wait_until(lambda: len(app.control.ping(timeout=2, limit=2)) == 2)
    workers[1].wait_for_log("already using this process mailbox")
    with pytest.warns(UserWarning, match="multiple replies"):
        app.control.inspect(timeout=30, limit=2).ping()

    app.control.shutdown()

    assert [each.wait() for each in workers] == [0, 0]


@each_backend(only=("disk", "redis", "amqp"), quick=["disk"])
def test_neither_of_two_workers_of_one_name_runs_a_revoked_task(project, write_app):
    app = write_app(task_acks_late=True, worker_prefetch_multiplier=1)
    for count in (1, 2):
        project.worker("-n", "same@test", pool="prefork", concurrency=1)
        app.send_task("hold", ["busy"])
        project.wait_for_notes(count)
    results = [app.send_task("record", [number]) for number in range(20)]

    replies = app.control.revoke([each.id for each in results], reply=True, limit=2, timeout=30)
    project.open_gate("busy")

    project.wait_until(lambda: all(each.ready() for each in results))
    assert (len(replies), project.notes()) == (2, ["busy", "busy"])


@with_mailboxes
@pytest.mark.parametrize("durable", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_successor_does_not_obey_what_was_sent_to_a_killed_worker(project, write_app, durable):
    app = write_app(control_queue_durable=durable, control_queue_exclusive=False)
    project.worker("-n", "same@test").kill()
    app.control.shutdown()

    successor = project.worker("-n", "same@test")

    assert app.control.ping(["same@test"], timeout=30)
    assert app.send_task("add", [1, 2]).get(30) == 3
    assert successor.running and "already using" not in successor.log


@on_disk
@pytest.mark.parametrize("serializer", ["json", "pickle", "msgpack"])
def test_a_revoke_outlives_a_restart_and_not_its_message(project, write_app, url, open_broker, serializer):
    app = write_app(task_serializer=serializer, accept_content=["json", serializer])
    broker = open_broker(url)
    revoked = app.send_task("record", ["revoked"], countdown=0.2, task_id="waits")
    app.control.revoke(["waits", "gone"])
    app.send_task("record", ["new gone"], countdown=0.2, task_id="gone")
    project.worker()
    with pytest.raises(TaskRevokedError):
        revoked.get(30)
    project.wait_until(lambda: "waits" not in broker.records.all(revokes.TABLE))

    app.send_task("record", ["new waits"], countdown=0.2, task_id="waits")

    assert sorted(project.wait_for_notes(2)) == ["new gone", "new waits"]


@pytest.mark.smoke
@both_stores
def test_celerys_own_test_worker_stops_when_it_is_told_to(project, write_app):
    write_app()
    script = """if True:
        from celery.contrib.testing.worker import start_worker
        import app, time
        for _ in range(2):
            with start_worker(app.app, perform_ping_check=False, shutdown_timeout=6):
                assert app.add.delay(1, 2).get(30) == 3
                time.sleep(0.3)
    """
    done = project.python("-c", script)
    assert done.returncode == 0, done.stderr


@on_disk
@pytest.mark.parametrize("queue", ["celery", "hermes"])
def test_an_apps_own_json_serializer_keeps_its_digits(project, write_app, queue):
    source = r"""
    import re
    from decimal import Decimal
    from kombu.serialization import register

    def dumps(value):
        return re.sub(r'"!([\d.]+)"', r"\1", json.dumps(value, default=lambda number: f"!{number}"))

    register("json", dumps, lambda text: json.loads(text, parse_float=Decimal), "application/json")

    @app.task(name="show")
    def show(*numbers):
        note(list(map(str, numbers)))
    """
    write_app(HERMES + source)
    numbers = "[app.Decimal('12345678901234567.89'), app.Decimal('1.10')]"
    send = f"app.app.send_task('show', {numbers}, queue={queue!r})"
    assert project.python("-c", f"import app; {send}").stderr == ""
    listed = project.celery("-A", "app", "hermes", "show", "--json")
    assert json.loads(listed.stdout)[0]["payload"][1] == 1.1

    project.worker(pool="prefork")

    assert project.wait_for_notes(1) == [["12345678901234567.89", "1.10"]]


@on_disk
def test_a_queue_that_is_named_beats_an_inherited_priority(project, url):
    source = """
    @app.task(name="moves", bind=True)
    def moves(self, queue):
        info = self.request.delivery_info
        note([info["routing_key"], info["priority"]])
        if queue and not self.request.retries:
            moves.apply_async([None], queue=queue)
            raise self.retry(queue=queue, countdown=0)
    """
    options = {"priorities": {110: "fast", 100: "slow"}}
    project.write_app(HERMES + source, url, options, task_inherit_parent_priority=True)
    for queue in ("slow", "celery"):
        project.client().send_task("moves", [queue], queue="fast")
    project.worker()

    assert (
        sorted(project.wait_for_notes(6)) == [["celery", 0]] * 2 + [["fast", 110]] * 2 + [["slow", 100]] * 2
    )


@on_disk
def test_a_routing_key_that_is_named_beats_an_inherited_priority(project, url):
    source = """
    from kombu import Exchange, Queue
    app.conf.task_queues = [Queue("slow", Exchange("work", "topic"), "#"), Queue("fast")]

    @app.task(name="moves", bind=True)
    def moves(self):
        note(self.request.delivery_info["priority"])
        if self.request.retries < 2:
            raise self.retry(countdown=0, **({"routing_key": "slow"} if self.request.retries else {}))
    """
    project.write_app(HERMES + source, url, {"priorities": {110: "fast", 100: "slow"}})
    project.worker()
    project.client().send_task("moves", exchange="work", routing_key="any", priority=110)

    assert project.wait_for_notes(3) == [110, 110, 100]


@pytest.mark.parametrize(
    ("backend", "queue"),
    [
        (Backend("disk"), Queue("celery", queue_arguments={"x-queue-type": "quorum"})),
        (Backend("disk"), Queue("celery", consumer_arguments={"x-priority": 5})),
        (Backend("disk"), Queue("celery", Exchange("tasks", arguments={"alternate-exchange": "other"}))),
        pytest.param(Backend("sqs"), Queue("celery", max_priority=9), marks=pytest.mark.xdist_group("sqs")),
        pytest.param(
            Backend("amqp"), Queue("hermes", max_length=5), marks=pytest.mark.xdist_group("rabbitmq")
        ),
    ],
)
def test_any_other_argument_that_has_no_effect_warns(url, queue):
    with Connection(url) as connection, pytest.warns(UserWarning, match="has the argument .* no effect"):
        connection.Consumer([queue]).consume()


@pytest.mark.parametrize(
    "setting", [{"max_length": 5}, {"message_ttl": 5}, {"queue_arguments": {"x-dead-letter-exchange": "x"}}]
)
def test_a_queue_argument_that_has_no_effect_warns(disk_url, setting):
    with Celery(broker=disk_url, set_as_current=False) as app:
        app.conf.task_queues = [Queue("celery", **setting)]
        with pytest.warns(UserWarning, match="queue 'celery' has .*, which has no effect"):
            app.send_task("task")
        close_pools(app)


@each_backend(only=["laravel"])
def test_what_a_warm_shutdown_returns_keeps_its_order(project, write_app, url, open_broker):
    write_app(HERMES, task_acks_late=True, worker_prefetch_multiplier=6)
    with Emitter(url) as emitter:
        sent = [emitter.emit("hold", [f"job{number}"]).id for number in range(10)]
    worker, broker = project.worker(pool="prefork", concurrency=1), open_broker(url)
    project.wait_until(lambda: project.notes() and broker.store.counts("default").in_flight == 6)
    worker.send(signal.SIGTERM)
    worker.wait_for_log("Warm shutdown")
    time.sleep(1)  # Celery acts on the signal at its loop's next turn, and shows no sign of it.
    project.open_gate("job0")
    project.open_gate("job1")
    assert worker.wait() == 0

    left = [broker.unpack(each).message.id for each in broker.browser.scan("default", State.READY)]
    assert left == sent[len(project.notes()) :]


def test_a_store_that_never_answers_does_not_cost_a_timeout_for_each_message(
    project, redis_server, redis_client, monkeypatch
):
    with Proxy(redis_server.port) as proxy:
        url = f"{proxy.url}/0?socket_timeout=1&socket_connect_timeout=1"
        project.write_app(TASKS, url, task_acks_late=True, worker_prefetch_multiplier=100)
        app = project.client()
        for _ in range(100):
            app.send_task("hold", ["held"])
        worker = project.worker(pool="prefork", concurrency=1)
        project.wait_until(lambda: redis_client.hlen("{celery}:claims") == 100 and project.notes())
        monkeypatch.setattr(proxy.RequestHandlerClass, "silent", True)
        worker.send(signal.SIGTERM)
        project.open_gate("held")

        assert worker.wait(45) == 0


def test_redis_dying_during_mingle_does_not_end_the_worker(project, tmp_path):
    source = """
    from celery.worker.consumer import Mingle
    send_hello = Mingle.send_hello

    def held_up(step, consumer):
        note("mingle")
        gate("dead")
        return send_hello(step, consumer)

    Mingle.send_hello = held_up
    """
    with RedisServer(tmp_path / "redis") as server:
        project.write_app(TASKS + source, server.url(), {"max_retries": 1, "interval_start": 0})
        worker = project.start(
            sys.executable, "-m", "celery", "-A", "app", "worker", "-P", "solo", "-l", "info"
        )
        project.wait_for_notes(1)
        server.kill()
        project.open_gate("dead")
        worker.wait_for_log("Trying")
        server.start()

        project.client().send_task("record", ["alive"])
        worker.wait_for(lambda: "alive" in project.notes())
