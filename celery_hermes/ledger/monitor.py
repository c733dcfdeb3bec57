"""The monitor table: a row for each worker, which says what it is doing and whether it may."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from celery_hermes.ledger import tables
from celery_hermes.ledger.database import LedgerDatabase
from celery_hermes.ledger.tables import jobs, monitor

HEARTBEAT_SECONDS = 10

# jobID lists the running jobs, with spaces between. Pool processes share the row, so SQL edits the list.
_JOB = sa.bindparam("job", type_=sa.String)
_OTHER_JOBS = sa.func.trim(
    sa.func.replace(" " + sa.func.coalesce(monitor.c.jobID, "") + " ", " " + _JOB + " ", " "), type_=sa.String
)
_HAS_ROOM = sa.func.length(_OTHER_JOBS) < tables.NAME_LENGTH - len(f" {tables.MAX_ID}")
_TOUCH = (
    monitor.update()
    .where(monitor.c.id == sa.bindparam("row"), monitor.c.name == sa.bindparam("worker"))
    .values(modifiedAt=sa.bindparam("at"))
)
_ADD = _TOUCH.values(jobID=sa.case((_HAS_ROOM, sa.func.trim(_OTHER_JOBS + " " + _JOB)), else_=_OTHER_JOBS))
_REMOVE = _TOUCH.values(jobID=sa.func.nullif(_OTHER_JOBS, ""))


class Monitor:
    """Reads and writes the workers' rows."""

    def __init__(self, database: LedgerDatabase) -> None:
        self._database = database
        # The name has no index, so on MySQL an update by name would lock every worker's row.
        self._row_ids: dict[str, int] = {}

    def may_work(self, worker: str, group: str) -> bool:
        """Read the worker's status, adding its row if there is none, and show that it is alive."""

        def look(connection: sa.Connection) -> bool:
            row, now = self._find(connection, worker), tables.now()
            if row is None:
                name, group_name = self._database.fit(worker), self._database.fit(group)
                values = {"name": name, "groupName": group_name, "status": tables.RUNNING, "modifiedAt": now}
                connection.execute(monitor.insert(), values)
                return True
            if row.modifiedAt is None or abs(now - row.modifiedAt).total_seconds() >= HEARTBEAT_SECONDS:
                connection.execute(_TOUCH, {"row": row.id, "worker": row.name, "at": now})
                self._forget_ended(connection, row)
            return bool(row.status == tables.RUNNING)

        return self._database.run(look)

    def clear(self, worker: str) -> None:
        """Show no job, as when the worker starts or stops. Its status stays."""
        change = monitor.update().where(monitor.c.name == self._database.fit(worker)).values(jobID=None)
        self._database.run(lambda connection: connection.execute(change))

    def show(self, connection: sa.Connection, worker: str, job_id: int, *, running: bool) -> None:
        if worker not in self._row_ids and (row := self._find(connection, worker)):
            self._row_ids[worker] = row.id
        row_id, name = self._row_ids.get(worker), self._database.fit(worker)
        values = {"row": row_id, "worker": name, "job": str(job_id), "at": tables.now()}
        if not connection.execute(_ADD if running else _REMOVE, values).rowcount:
            self._row_ids.pop(worker, None)

    def all(self) -> list[dict[str, Any]]:
        query = monitor.select().order_by(monitor.c.name)
        return self._database.run(lambda connection: [row._asdict() for row in connection.execute(query)])

    def set_status(self, row_ids: Collection[int], status: int) -> None:
        change = monitor.update().where(monitor.c.id.in_(row_ids)).values(status=status)
        self._database.run(lambda connection: connection.execute(change))

    def _find(self, connection: sa.Connection, worker: str) -> sa.Row[Any] | None:
        query = monitor.select().where(monitor.c.name == self._database.fit(worker)).order_by(monitor.c.id)
        return connection.execute(query).first()

    def _forget_ended(self, connection: sa.Connection, row: sa.Row[Any]) -> None:
        """A pool process that was killed could not take its job off the list."""
        listed = {int(word) for word in (row.jobID or "").split() if word.isdecimal()}
        unfinished = sa.select(jobs.c.id).where(
            jobs.c.id.in_(listed),
            jobs.c.status.in_([tables.PROCESSING, tables.CANCELED]),
            jobs.c.end_at.is_(None),
        )
        for job_id in listed - set(connection.scalars(unfinished)):
            self.show(connection, row.name, job_id, running=False)
