"""Real workers with a ledger."""

import json
import shutil
from pathlib import Path

import pytest

from kombu_hermes import Emitter
from tests.ledger.conftest import ON_MARIADB, insert_as_php, load
from tests.store_fixtures import each_backend

APP = """
from celery_hermes import Hermes

hermes = Hermes(app, ledger={url!r})

@hermes.handler("hermes", retry_delay=0.1)
def handle(message):
    note(message.payload["n"])
    if message.payload.get("slow"):
        gate("finish")
    if message.payload.get("bad"):
        raise ValueError("No good")

@app.task(name="plain", autoretry_for=[ZeroDivisionError], max_retries=2, default_retry_delay=0.1)
def plain(n):
    note(n)
    return 1 / n
"""
POOLS = [
    "prefork",
    *(pytest.param(pool, marks=pytest.mark.long) for pool in ("solo", "threads", "gevent", "eventlet")),
]


@pytest.fixture
def set_up(project, open_hermes):
    """Write the app, and give a Hermes in this process for the same queues and ledger."""

    def set_up(sql, broker):
        project.write_app(APP.format(url=sql.url), broker)
        return open_hermes(sql.url, broker)

    return set_up


def wait_for_jobs(project, sql, columns, rows):
    project.wait_until(
        lambda: len(sql.jobs()) == len(rows) and not sql("SELECT 1 FROM jobs WHERE end_at IS NULL")
    )
    assert sql.jobs(columns) == rows


def test_the_example(project):
    def command(*args):
        done = project.celery("-A", "app", "hermes", *args, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    shutil.copy(Path(__file__).parents[2] / "examples" / "ledger" / "app.py", project.path)
    assert project.python("app.py").stderr == ""
    assert command("jobs", "cancel", "--owner", 2, "--yes")["done"] == 1
    worker = project.worker()
    worker.wait_for_log("Attempt 2 at")
    assert worker.stop() == 0
    assert "Sent to ana@" in worker.log
    assert "Sent to bob@" not in worker.log
    assert [job["status"] for job in command("jobs", "search")] == ["error", "canceled", "success"]


@pytest.mark.long
@each_backend()
def test_jobs_are_recorded_retried_and_canceled_on_any_transport(project, set_up, sqlite_sql, url, backend):
    hermes = set_up(sqlite_sql, f"{url}{'&' if '?' in url else '?'}priorities=100:hermes")
    with hermes.ledger.terms(attempts=2):
        for payload in ({"n": 1}, {"n": 2}, {"n": 3, "bad": True}):
            hermes.emit("hermes", payload)
    hermes.app.send_task("plain", [4])
    hermes.ledger.cancel(2)
    project.worker()
    ended = [("success", 0), ("canceled", 0), ("error", 2), ("success", 0)]
    wait_for_jobs(project, sqlite_sql, "status, retries", ended)
    assert sorted(project.notes()) == [1, 3, 3, 4]


@pytest.mark.parametrize("pool", POOLS)
def test_plain_tasks_php_messages_and_a_pause(project, set_up, sqlite_sql, disk_url, open_broker, pool):
    hermes, sql = set_up(sqlite_sql, disk_url), sqlite_sql
    for terms in ({}, {"attempts": 2}, {"requeue_error": False}):
        with hermes.ledger.terms(**terms):
            hermes.app.send_task("plain", [0])
    worker = project.worker(pool=pool)
    error = "ZeroDivisionError: division by zero"
    wait_for_jobs(
        project, sql, "status, retries, last_error", [("error", count, error) for count in (3, 2, 1)]
    )
    assert project.notes() == [0] * 6

    sql("UPDATE rabbit_monitor SET status = 0")
    worker.wait_for_log("The worker is paused")
    with Emitter(disk_url) as php:
        php.emit("hermes", {"n": 1, "slow": True})
    sql("UPDATE rabbit_monitor SET modifiedAt = NULL")
    project.wait_until(lambda: sql("SELECT 1 FROM rabbit_monitor WHERE modifiedAt IS NOT NULL"))
    assert (open_broker(disk_url).store.counts("hermes").ready, len(project.notes())) == (1, 6)

    sql("UPDATE rabbit_monitor SET status = 1")
    project.wait_for_notes(7)
    assert sql("SELECT name, jobID FROM rabbit_monitor") == [(worker.name, "4")]
    project.open_gate("finish")
    assert worker.stop() == 0
    assert (sql.jobs()[3], sql("SELECT jobID FROM rabbit_monitor")) == (("success",), [(None,)])
    assert "requeue" not in worker.log


@ON_MARIADB
@pytest.mark.parametrize("pool", POOLS)
def test_an_outage_loses_no_message_and_runs_no_canceled_job(
    project, set_up, mariadb, mariadb_sql, disk_url, pool
):
    hermes = set_up(mariadb_sql, disk_url)
    for number in (1, 2):
        hermes.emit("hermes", {"n": number, "slow": True})
    worker = project.worker("--prefetch-multiplier", 8, pool=pool, concurrency=1)
    project.wait_for_notes(1)
    hermes.app.send_task("plain", [3])
    hermes.app.send_task("plain", [4])
    assert hermes.ledger.cancel(2, 3) == 2
    mariadb.kill()
    hermes.emit("hermes", {"n": 5})
    project.open_gate("finish")
    worker.wait_for_log("will be recorded later")
    worker.wait_for_log("The worker is paused")
    assert project.notes() == [1]
    mariadb.start()
    statuses = ["success", "canceled", "canceled", "success", "success"]
    wait_for_jobs(project, mariadb_sql, "status", [(status,) for status in statuses])
    assert sorted(project.notes()) == [1, 4, 5]


@pytest.mark.long
@ON_MARIADB
def test_rabbitruns_queue_and_database_together(project, set_up, rabbit, mariadb_sql):
    load(sql := mariadb_sql, "rabbitrun.sql")
    hermes = set_up(sql, rabbit.url("rabbitrun-amqp"))
    with hermes.ledger.terms(auto_delete_end=True):
        hermes.emit("hermes", {"n": 0})
    assert rabbit.php("classic", "hermes", "take", 1)
    sql("DELETE FROM jobs")
    for payload, columns in [
        ({"n": 1}, {"auto_delete_end": True}),
        ({"n": 2}, {"status": "canceled"}),
        ({"n": 3, "bad": True}, {"max_retries": 3}),
        ({"n": 4, "bad": True}, {"requeue_error": False}),
        ({"n": 5}, {}),
    ]:
        job_id = insert_as_php(sql, queue="hermes", payload=json.dumps(payload), **columns)
        rabbit.php("classic", "hermes", "send", "-", json.dumps(payload | {"id": job_id}))
    project.worker(pool="prefork")
    wait_for_jobs(
        project, sql, "status, retries", [("canceled", 0), ("error", 3), ("error", 1), ("success", 0)]
    )
    assert (sorted(project.notes()), sql.tables()) == ([1, 3, 3, 3, 4, 5], {"jobs", "rabbit_monitor"})
