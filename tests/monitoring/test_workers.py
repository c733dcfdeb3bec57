"""The registry, the counters and the health check, with real workers."""

import contextlib
import signal
import threading
import time

import pytest
from celery import Celery

from celery_hermes.monitoring import registry
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.health import check_health
from celery_hermes.operations.stats import read_stats
from celery_hermes.operations.workers import worker_rows
from kombu_hermes import Emitter
from tests.store_fixtures import each_backend

APP = """
from celery.worker.control import control_command
from celery_hermes import Hermes

hermes = Hermes(app, forward_to="php")
hermes.pause_when(lambda: os.path.exists("pause.gate"))

@hermes.handler("slow")
def slow(message):
    gate("slow")

@hermes.handler("broken", max_retries=1, retry_delay=lambda *args: 0)
def broken(message):
    raise ValueError("no")

@control_command()
def wedge(state):
    note("wedged")
    gate("wedge")
"""


class Site:
    def __init__(self, project, url):
        project.write_app(APP, url)
        self.deployment = project.enter_context(
            Deployment(Celery(broker=url, set_as_current=False), has_app=False)
        )
        self.emit = project.enter_context(Emitter(url)).emit
        self.project = project

    def worker_in(self, state):
        return self.project.wait_until(
            lambda: next((row for row in worker_rows(self.deployment) if row["state"] == state), None),
            explain=lambda: worker_rows(self.deployment),
        )

    def problems(self, max_wait=300, check="workers"):
        results = check_health(self.deployment, ["hermes"], max_wait)
        return " ".join(each.detail for name, each in results if name == check and each.level == "problem")


@contextlib.contextmanager
def traffic_for_php(site):
    def send():
        while not is_over.wait(0.1):
            site.emit("theirs")

    is_over = threading.Event()
    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@pytest.fixture
def site(project, disk_url):
    return Site(project, disk_url)


@pytest.mark.smoke
@each_backend("records", only={"disk", "redis"})
def test_a_worker_shows_what_it_runs_counts_its_endings_and_leaves(project, url):
    site = Site(project, url)
    worker = project.worker(pool="prefork")
    slow = site.emit("slow")
    row = site.worker_in("busy")
    assert slow.created - 1 < row["running"][0]["since"] < row["last_seen"] + 1 < time.time() + 2
    assert (row["name"], row["pid"], row["processes"], row["busy"]) == (worker.name, worker.pid, 2, 1)
    assert sorted(row["queues"]) == ["celery", "hermes"]
    assert [(each["id"], each["type"], each["queue"]) for each in row["running"]] == [
        (slow.id, "slow", "hermes")
    ]
    site.emit("broken")
    site.emit("theirs")
    project.open_gate("slow")
    store = site.deployment.broker.store
    project.wait_until(lambda: store.counts("hermes").failed and store.counts("php").ready)
    site.worker_in("idle")
    assert site.problems() == ""
    worker.stop()
    assert worker_rows(site.deployment) == []
    assert "No worker is running" in site.problems()
    rows = {row["type"]: row for row in read_stats(site.deployment, 600).types}
    assert {
        type: [row[kind] for kind in ("done", "failed", "retried", "forwarded")] for type, row in rows.items()
    } == {
        "slow": [1, 0, 0, 0],
        "broken": [0, 1, 1, 0],
        "theirs": [0, 0, 0, 1],
    }
    assert rows["slow"]["mean_run_seconds"] > 0


def test_plain_tasks_are_counted_with_their_times_and_a_replay_can_give_back_their_retries(project, disk):
    source = """
        @app.task(name="flaky", bind=True, max_retries=2)
        def flaky(self):
            note(self.request.retries)
            raise self.retry(exc=OSError("full"), countdown=0)

        @app.task(name="nap")
        def nap():
            time.sleep(0.2)
    """
    project.write_app(source, disk.url)
    disk.put(queue="celery", type="nap", age=600)
    project.client().send_task("flaky")
    worker = project.worker()
    for runs, flags in ((3, []), (4, ["--reset-retries"])):
        project.wait_for_notes(runs)
        project.wait_until(lambda: disk.counts_of("celery") == (0, 0, 0, 1))
        disk.run("replay", "--yes", *flags)
    assert project.wait_for_notes(7) == [0, 1, 2, 2, 0, 1, 2]
    worker.stop()
    flaky, nap = disk.run("stats", "--since", "5m", "--json").json
    assert (flaky["type"], flaky["done"], flaky["failed"], flaky["retried"]) == ("flaky", 0, 3, 4)
    assert nap["done"] == 1 and 0.2 <= nap["mean_run_seconds"] < 600 <= nap["mean_wait_seconds"] < 900


@pytest.mark.parametrize("pool", ["solo", pytest.param("gevent", marks=pytest.mark.long)])
def test_a_worker_that_is_busy_with_a_long_task_is_healthy(project, site, pool):
    project.worker(pool=pool, concurrency=1)
    for _ in range(8):
        site.emit("slow")
    first = site.worker_in("busy")
    project.wait_until(lambda: site.worker_in("busy")["last_seen"] > first["last_seen"] + 1)
    assert site.problems(max_wait=1) == ""
    assert "has waited" in site.problems(max_wait=1, check="waiting")


def test_a_wedged_worker_is_caught_and_a_paused_or_killed_one_is_told_apart(project, site, monkeypatch):
    worker = project.worker(pool="prefork")
    site.worker_in("idle")
    project.client().control.broadcast("wedge")
    project.wait_for_notes(1)
    site.emit("broken")
    with traffic_for_php(site):  # A thread of the wedged worker still forwards it.
        assert f"{worker.name} is stuck" in project.wait_until(lambda: site.problems(max_wait=1))
    project.open_gate("wedge")
    project.wait_until(lambda: not site.problems(max_wait=1))

    project.open_gate("pause")
    site.worker_in("paused")
    site.emit("theirs")
    assert site.problems(max_wait=0) == ""

    worker.send(signal.SIGKILL)
    monkeypatch.setattr(registry, "LOST_SECONDS", 1)
    site.worker_in("lost")
    assert f"{worker.name} was last seen" in site.problems()
