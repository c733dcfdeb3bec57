"""The two writes of each attempt at a job: before it runs, and after."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from celery_hermes.ledger import rows, tables
from celery_hermes.ledger.database import LedgerDatabase
from celery_hermes.ledger.monitor import Monitor
from celery_hermes.ledger.tables import CANCELED, ERROR, PROCESSING, SUCCESS, WAITING, jobs
from kombu_hermes.message import Message

_IS_CANCELED = sa.func.coalesce(jobs.c.status, WAITING) == CANCELED
_UPDATE = jobs.update().where(jobs.c.id == sa.bindparam("job"))
# The test is in the statement, so a cancel that lands after our read still wins.
_START = _UPDATE.where(~_IS_CANCELED)
# An outcome that is written late must not overwrite a newer attempt.
_FINISH = _UPDATE.where(
    jobs.c.retries == sa.bindparam("failures"), jobs.c.start_at == sa.bindparam("began")
).values(status=sa.case((_IS_CANCELED, CANCELED), else_=sa.bindparam("outcome")))
_AUTO_DELETE = jobs.delete().where(jobs.c.id == sa.bindparam("job"), jobs.c.auto_delete_end, ~_IS_CANCELED)


@dataclass(frozen=True)
class Attempt:
    """One run of a job, as it was recorded at its start."""

    job_id: int
    worker: str
    began: datetime
    failures: int
    limit: int
    linked: bool
    auto_delete: bool
    #: The handler decides on retries, and the row's limit only mirrors that.
    mirrors: bool
    #: How many retries may follow this attempt, where the row has a say.
    retries_left: float | None


class Attempts:
    """Records the start and the end of each attempt."""

    def __init__(self, database: LedgerDatabase, monitor: Monitor) -> None:
        self._database = database
        self._monitor = monitor

    def start(
        self, message: Message, queue: str, worker: str, job_id: int | None, max_retries: float
    ) -> Attempt | str:
        """Mark the job as processing, or say why it must not run. Only RabbitRun's bring a ``job_id``."""

        def work(connection: sa.Connection) -> Attempt | str:
            if job_id is not None:
                row = rows.by_id(connection, job_id) if job_id <= tables.MAX_ID else None
            elif (row := rows.by_message(connection, message)) is None:
                rows.insert_linked(connection, self._database, message, queue, rows.JobTerms())
                row = rows.by_message(connection, message)
            if row is None:
                return "its row is gone"
            attempt = _plan(row, message, worker, max_retries, linked=job_id is None)
            if row.status != CANCELED and _is_exhausted(row, attempt):
                if row.status != SUCCESS:
                    connection.execute(_START, {"job": row.id, "status": ERROR, "end_at": attempt.began})
                return "it is out of retries"
            values = {"status": PROCESSING, "start_at": attempt.began, "end_at": None}
            values |= {"job": row.id, "retries": attempt.failures, "max_retries": attempt.limit}
            if not connection.execute(_START, values).rowcount:
                connection.execute(_UPDATE, {"job": row.id, "end_at": attempt.began})
                return "it was canceled"
            self._monitor.show(connection, worker, row.id, running=True)
            return attempt

        return self._database.run(work, with_links=job_id is None)

    def finish(self, attempt: Attempt, ended: datetime, error: str | None, will_retry: bool) -> None:
        """A job that was canceled meanwhile stays canceled."""

        def work(connection: sa.Connection) -> None:
            values = {"job": attempt.job_id, "failures": attempt.failures, "began": attempt.began}
            values |= {"outcome": SUCCESS, "end_at": ended}
            if error is not None:
                failures = attempt.failures + 1
                values |= {"outcome": ERROR, "retries": failures}
                values["last_error"] = self._database.fit(error, tables.NOTE_LENGTH)
                if will_retry:
                    values |= {"outcome": WAITING, "end_at": None}
                    if attempt.mirrors and 0 < attempt.limit <= failures:
                        values["max_retries"] = failures + 1  # As after task.retry(max_retries=...).
            written = connection.execute(_FINISH, values).rowcount
            is_done = written and error is None and attempt.auto_delete
            if (
                is_done
                and connection.execute(_AUTO_DELETE, {"job": attempt.job_id}).rowcount
                and attempt.linked
            ):
                rows.delete(connection, [attempt.job_id], linked=True)
            self._monitor.show(connection, attempt.worker, attempt.job_id, running=False)

        self._database.run(work, with_links=attempt.linked)


def _plan(row: sa.Row[Any], message: Message, worker: str, max_retries: float, *, linked: bool) -> Attempt:
    mirrors = linked and not row.limited
    failures = min(max(row.retries, message.retries), tables.MAX_COUNT - 2)
    limit = row.max_retries
    if mirrors and row.start_at is None:
        limit = 0 if max_retries == math.inf else min(int(max_retries) + 1, tables.MAX_COUNT)
    if mirrors and limit:
        limit = max(limit, failures + 1)
    retries_left: float | None = None
    if not row.requeue_error:
        retries_left = 0
    elif not mirrors:
        retries_left = max(0, limit - failures - 1) if limit else math.inf
    auto_delete = bool(row.auto_delete_end)
    return Attempt(row.id, worker, tables.now(), failures, limit, linked, auto_delete, mirrors, retries_left)


def _is_exhausted(row: sa.Row[Any], attempt: Attempt) -> bool:
    if attempt.linked and row.status in (ERROR, SUCCESS):
        return False  # It ended, and has been replayed or sent again on purpose.
    if row.status == WAITING and row.retries and not row.requeue_error:
        return True  # A plain task has sent its own retry.
    # RabbitRun's older releases write 0 for no limit.
    return bool(0 < row.max_retries <= (row.retries if attempt.mirrors else attempt.failures))
