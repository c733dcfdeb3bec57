"""URLs, tables, forks and outages."""

import os
import traceback

import pytest

from kombu_hermes import ConfigurationError, Message, StoreUnavailable
from tests.ledger.conftest import ON_MARIADB, RABBITRUN, load, run, send
from tests.support.waiting import wait_until

OFF_THEN_ON = """
import sys
from celery_hermes import Hermes

Hermes(app).emit("job")
note([name for name in sys.modules if "sqlalchemy" in name or "ledger" in name])
sys.modules["sqlalchemy"] = None
try:
    Hermes(Celery(), ledger="sqlite:///jobs.db")
except Exception as error:
    note(str(error))
del sys.modules["sqlalchemy"]
lazy = Hermes(Celery(), ledger="sqlite:///jobs.db").app
note({"configured": lazy.configured, "has a file": os.path.exists("jobs.db")})
"""


@pytest.mark.parametrize(
    "url",
    [
        "jobs.db",
        "sqlite://",
        "sqlite://jobs.db",
        "postgresql://u:hunter2@127.0.0.1/db",
        "mysql+pymysql://u:hunter2@127.0.0.1",
        "mysql+pymysql://u:x@hunter2@127.0.0.1/db",
        "mysql+pymysql://u:hunter2/db",
        "mysql+nosuch://u:hunter2@127.0.0.1/db",
        True,
    ],
)
def test_a_bad_url_is_explained_without_its_password(open_hermes, url):
    with pytest.raises(ConfigurationError, match="The ledger's") as caught:
        open_hermes(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_ledger_costs_nothing_when_off_and_touches_nothing_until_used(project, disk_url):
    project.write_app(OFF_THEN_ON, disk_url)
    assert project.python("app.py").stderr == ""
    off, missing, on = project.notes()
    assert (off, on) == ([], {"configured": False, "has a file": False})
    assert "pip install 'kombu-hermes[ledger]'" in missing


def test_somebody_elses_jobs_table_is_left_alone(ledger, sql):
    sql("CREATE TABLE jobs (id INTEGER PRIMARY KEY, queue TEXT, payload TEXT, attempts INTEGER)")
    with pytest.raises(StoreUnavailable, match="'jobs' is not the ledger's: it lacks retries, max_retries"):
        run(ledger, Message("job"))
    assert sql.jobs("id") == []


def test_a_database_of_format_version_1(open_hermes, sqlite_sql):
    load(sqlite_sql, "version1.sql")
    ledger = open_hermes(sqlite_sql.url).ledger
    assert run(ledger, Message("job", id="canceled")) == "it was canceled"
    assert run(ledger, Message("job", id="limited")).retries_left == 2
    assert [(job["id_owner"], job["status"]) for job in ledger.find()] == [(7, "success"), (None, "canceled")]
    assert not ledger.may_work("paused@host")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_write(ledger, sql):
    send(ledger)
    if not (child := os.fork()):
        try:
            for _ in range(20):
                run(ledger, send(ledger))
            ledger.close()
        finally:
            os._exit(0)
    for _ in range(20):
        run(ledger, send(ledger))
    os.waitpid(child, 0)
    assert len(list(ledger.find(statuses=["success"]))) == 40


@ON_MARIADB
def test_an_outage_starts_nothing_stops_no_plain_send_and_keeps_outcomes(
    open_hermes, mariadb, mariadb_sql, caplog
):
    ledger = open_hermes(mariadb_sql.url).ledger
    attempt = ledger.starting(send(ledger), "hermes", "w1", 0)
    mariadb.kill()
    ledger.finished(attempt, None, False)
    unrecorded = [send(ledger), send(ledger)]
    assert caplog.text.count("sent unrecorded") == 1
    for refused in (
        lambda: run(ledger, unrecorded[0]),
        lambda: ledger.may_work("w1"),
        lambda: send(ledger, owner=7),
        lambda: send(open_hermes(mariadb_sql.url, RABBITRUN).ledger, "emails", {}, "emails"),
    ):
        with pytest.raises(StoreUnavailable, match="Cannot use the ledger at mysql"):
            refused()
    ledger.worker_started("w1")
    ledger.worker_stopped("w1")
    mariadb.start()
    wait_until(lambda: mariadb_sql.jobs() == [("success",)])
    run(ledger, unrecorded[0])
    assert mariadb_sql.jobs() == [("success",), ("success",)]


@ON_MARIADB
def test_a_refused_password_is_not_shown(open_hermes, mariadb):
    with pytest.raises(StoreUnavailable, match=r"Access denied|not allowed") as caught:
        open_hermes(mariadb.url("jobs", "nobody:hunter2")).ledger.may_work("w1")
    assert "hunter2" not in str(caught.value)


def test_the_ledger_follows_a_sqlite_file_that_is_swapped_for_a_copy(open_hermes, sqlite_sql, tmp_path):
    ledger = open_hermes(sqlite_sql.url).ledger
    for _ in range(2):
        send(ledger)
    sqlite_sql(f"VACUUM INTO '{tmp_path}/copy.db'")
    for path in tmp_path.glob("jobs.db-*"):
        path.unlink()
    (tmp_path / "copy.db").rename(tmp_path / "jobs.db")

    send(ledger)

    assert len(sqlite_sql.jobs()) == 3
