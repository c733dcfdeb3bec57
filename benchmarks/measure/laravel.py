"""Laravel's database queue, worked off by Celery or by queue:work."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from benchmarks.measure import app
from benchmarks.measure.app import tally
from benchmarks.measure.databases import database
from benchmarks.measure.meters import Invalid, wait_until
from benchmarks.measure.tally import Tally, time_work
from benchmarks.measure.worker import Worker
from benchmarks.trial import Figures, Trial
from kombu_hermes import Message
from kombu_hermes.broker import Broker

_PHP = ("php", str(Path(__file__).with_suffix(".php")))
_MOST_TIMED = 3000
#: A worker polls quickly after its start, as it does after any work.
_SETTLE_SECONDS = 10


def run(trial: Trial) -> Figures:
    with _application(trial) as connection:
        _fill(trial, trial.size)
        with Worker(trial, app.LARAVEL, trial.contender.worker_options) as worker:
            figures = time_work(tally, worker.pids, worker.wait_until)
        tally.check(still_queued=_count(connection))
    return figures


def run_in_php(trial: Trial) -> Figures:
    with _application(trial) as connection:
        _fill(trial, trial.size)
        workers = [_queue_work(trial) for _ in range(os.cpu_count() or 1)]
        figures = time_work(tally, [each.pid for each in workers], wait_until)
        wait_until(lambda: not _count(connection), "the last job to be deleted")
        for each in workers:
            each.kill()
        tally.check()
    return figures


def backlog(trial: Trial) -> Figures:
    """Only the front of the queue is timed. The rows behind it are copies, which mark nothing."""
    front = Tally(trial.path(app.FRONT), min(_MOST_TIMED, trial.size // 2))
    with _application(trial) as connection:
        _fill(trial, front.size, app.FRONT)
        _put(trial, [{"number": None}])
        columns = "queue, payload, attempts, available_at, created_at"
        copy = f"INSERT INTO jobs ({columns}) SELECT {columns} FROM jobs WHERE id > {front.size}"
        while missing := trial.size - _count(connection):
            connection.exec_driver_sql(f"{copy} LIMIT {missing}")
        os.sync()
        with Worker(trial, app.LARAVEL) as worker:
            figures = time_work(front, worker.pids, worker.wait_until)
        front.check()
    return figures


def idle(trial: Trial) -> Figures:
    with _application(trial) as connection, Worker(trial, app.LARAVEL) as worker:
        figures = _count_queries(trial, connection)
        _fill(trial, trial.size)
        worker.wait_until(tally.is_complete, "the worker to wake")
    return figures


def idle_in_php(trial: Trial) -> Figures:
    with _application(trial) as connection:
        worker = _queue_work(trial)
        figures = _count_queries(trial, connection)
        _fill(trial, trial.size)
        wait_until(tally.is_complete, "the worker to wake")
        worker.kill()
    return figures


def _count_queries(trial: Trial, connection: sa.Connection) -> Figures:
    """MariaDB counts every statement that it is sent, the one that asks included."""

    def so_far() -> int:
        return int(connection.exec_driver_sql("SHOW GLOBAL STATUS LIKE 'Questions'").one()[1])

    time.sleep(min(_SETTLE_SECONDS, trial.size))
    before = so_far()
    time.sleep(trial.size)
    return {"queries": (so_far() - before - 1) / trial.size}


@contextlib.contextmanager
def _application(trial: Trial) -> Iterator[sa.Connection]:
    with database(_database_url(trial), trial.path("disk")) as connection:
        subprocess.run([*_PHP, "migrate"], env=_php_environment(trial), check=True)
        yield connection
        if failed := _count(connection, "failed_jobs"):
            raise Invalid(f"{failed} jobs failed")


def _database_url(trial: Trial) -> str:
    return trial.url.partition("+")[2]


def _php_environment(trial: Trial) -> dict[str, str]:
    settings = {
        "QUEUE_CONNECTION": "database",
        "CACHE_STORE": "database",
        "TALLY": str(trial.path("tally")),
    }
    return {**os.environ, **settings, "DB_URL": _database_url(trial)}


def _queue_work(trial: Trial) -> subprocess.Popen[bytes]:
    return subprocess.Popen([*_PHP, "queue:work", "--quiet"], env=_php_environment(trial))


def _fill(trial: Trial, count: int, name: str = "tally") -> None:
    _put(trial, [{"number": number, "tally": name} for number in range(count)])


def _put(trial: Trial, payloads: list[dict[str, object]]) -> None:
    with contextlib.closing(Broker(trial.url)) as broker:
        entries = [("default", broker.pack("default", Message(app.LARAVEL_JOB, each))) for each in payloads]
        broker.store.put_many(entries, lambda index: None)


def _count(connection: sa.Connection, table: str = "jobs") -> int:
    return int(connection.exec_driver_sql(f"SELECT COUNT(*) FROM {table}").scalar_one())
