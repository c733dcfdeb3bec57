import json
import shutil
import signal
import sys
import textwrap
import time
from pathlib import Path

import pytest

from kombu_hermes import Message
from kombu_hermes.stores.values import Counts

pytestmark = pytest.mark.xdist_group("kafka")

APP = """
from celery_hermes import Hermes
hermes = Hermes(app)

@hermes.handler("job")
def job(message):
    note(message.id)

@hermes.handler("slow")
def slow(message):
    note(message.id)
    gate("slow")

@hermes.handler("fragile")
def fragile(message):
    if not os.path.exists("fixed.gate"):
        raise KeyError("broken")
    note(message.id)

@hermes.handler("deadly")
def deadly(message):
    note(message.id)
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def start(project, kafka):
    def start_worker(source="", options=None, session_seconds=2, **worker_options):
        options = {"priorities": {100: "orders"}, **(options or {})}
        project.write_app(APP + textwrap.dedent(source), kafka.url(session_seconds), options)
        return project.worker("-Q", "orders", **worker_options)

    return start_worker


def reasons(kafka):
    return [
        json.loads(dict(each.headers())["hermes-failure"])["reason"]
        for each in kafka.records("orders-failed")
    ]


def test_bad_records_go_to_failed_and_status_counts_them_and_move_replays_them(project, kafka, orders, start):
    kafka.send("orders", None)
    kafka.send("orders", b"\xff hunter2")
    kafka.send_as_php("orders", "fragile", "mended")
    kafka.send_as_php("orders", "job", "after")
    worker = start()
    project.wait_until(lambda: orders.counts_of() == (0, 0, 3))
    assert project.notes() == ["after"]
    assert "KeyError: 'broken'" in reasons(kafka)

    [row] = json.loads(project.celery("-A", "app", "hermes", "status", "--json").stdout)
    assert (row["queue"], row["ready"], row["in_flight"], row["failed"]) == ("orders", 0, None, 3)
    project.open_gate("fixed")
    moved = project.celery(
        "-A", "app", "hermes", "move", "-Q", "orders-failed", "--to-queue", "orders", "--yes", "--json"
    )

    assert json.loads(moved.stdout)["done"] == 3, moved.stderr
    assert project.wait_for_notes(2) == ["after", "mended"]
    project.wait_until(lambda: orders.counts_of() == (0, 0, 2))
    assert worker.stop() == 0
    assert "hunter2" not in worker.log + "".join(reasons(kafka))


@pytest.mark.parametrize(
    "pool",
    [
        "gevent",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("solo", "prefork", "threads", "eventlet")),
    ],
)
def test_a_task_longer_than_max_poll_interval_runs_once(project, kafka, orders, start, pool):
    source = """
    @hermes.handler("long")
    def long(message):
        note("began")
        end = time.monotonic() + 4
        while time.monotonic() < end:  # No greenlet gets a turn meanwhile.
            sleep_without_yielding(0.05)
        hermes.emit("job", countdown=0.1)

    from kombu_hermes import native
    sleep_without_yielding = native.original("time", "sleep")
    """
    kafka.send_as_php("orders", "long", "1")
    worker = start(source, {"kafka_config": {"max.poll.interval.ms": 2000}}, pool=pool)

    project.wait_for_notes(2)
    project.wait_until(lambda: orders.counts_of() == (0, 0, 0))

    assert worker.stop() == 0
    assert (project.notes()[0], len(project.notes())) == ("began", 2)
    assert "MAXPOLL" not in worker.log
    assert "Traceback" not in worker.log


def test_after_kill_9_only_what_was_unfinished_runs_again(project, kafka, orders, start):
    kafka.send_as_php("orders", "slow", "slow")
    orders.put(*range(5))
    worker = start(pool="threads")
    project.wait_until(lambda: len(project.notes()) == 6 and orders.counts_of() == (1, 0, 0))

    worker.kill()
    project.open_gate("slow")
    start()

    project.wait_until(lambda: orders.counts_of() == (0, 0, 0))
    assert project.notes()[6:] == ["slow"]


@pytest.mark.long
def test_a_record_that_keeps_killing_its_worker_goes_to_failed_alone(project, kafka, orders, start):
    kafka.send_as_php("orders", "deadly", "deadly")
    orders.put("innocent")
    for _ in range(3):
        assert start(options={"max_deliveries": 3}, wait=False).wait(90) == -9
    start(options={"max_deliveries": 3})

    project.wait_until(lambda: orders.counts_of() == (0, 0, 1))
    assert sorted(project.notes()) == ["deadly"] * 3 + ["innocent"]
    assert "max_deliveries" in reasons(kafka)[0]


@pytest.mark.long
def test_workers_that_join_leave_and_die_under_load_lose_nothing(project, kafka, open_broker, start):
    kafka.create("orders", partitions=4)
    broker = open_broker(kafka.url(), priorities={100: "orders"})
    sent = []

    def send_until(condition):
        def step():
            sent.append(str(len(sent)))
            later = time.time() + 1.5 if len(sent) % 5 == 0 else None
            broker.store.put("orders", broker.pack("orders", Message("job", id=sent[-1], execute_at=later)))
            return condition()

        project.wait_until(step, timeout=90)

    first = start(pool="prefork")
    second = start(pool="threads", wait=False)
    send_until(lambda: second.log.count("succeeded") > 20)
    first.kill()
    third = start(wait=False)
    send_until(lambda: third.log.count("succeeded") > 20)
    second.send(signal.SIGTERM)
    send_until(lambda: not second.running)

    project.wait_until(lambda: set(project.notes()) == set(sent), timeout=90)
    project.wait_until(lambda: broker.store.counts("orders") == Counts(), timeout=90)
    print(f"{len(project.notes()) - len(sent)} of {len(sent)} ran twice")


@pytest.mark.long
def test_a_worker_outlasts_an_outage(project, kafka, orders, start):
    kafka.send_as_php("orders", "slow", "slow")
    worker = start(pool="prefork")
    project.wait_for_notes(1)
    kafka.set_up(False)
    project.open_gate("slow")
    worker.wait_for_log("SESSTMOUT")
    kafka.set_up(True)

    orders.put("after")

    project.wait_until(lambda: "after" in project.notes() and orders.counts_of() == (0, 0, 0), timeout=90)
    assert worker.stop() == 0


@pytest.mark.long
def test_a_worker_does_not_start_without_its_topics(orders, start):
    worker = start(options={"kafka_config": {"allow.auto.create.topics": False}}, wait=False)
    assert worker.wait(60) != 0
    assert "The Kafka topic 'orders-failed' does not exist" in worker.log


@pytest.mark.long
def test_the_example_runs_as_it_says(project):
    shutil.copytree(Path(__file__).parents[3] / "examples" / "kafka", project.path, dirs_exist_ok=True)
    cluster = project.start(sys.executable, "mock_cluster.py")
    cluster.wait_for_log("export")
    env = {"BROKER_URL": cluster.log.split("'")[1]}
    assert project.start(sys.executable, "app.py", env=env).wait() == 0
    worker = project.worker("-Q", "orders", env=env)
    worker.wait_for_log("Confirmed order 7")
    assert "review of" not in worker.log
