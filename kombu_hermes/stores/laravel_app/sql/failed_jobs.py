"""Laravel's table of failed jobs, which ``queue:failed`` lists and ``queue:retry`` empties."""

import hashlib
import uuid
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import NamedTuple

import sqlalchemy as sa

from kombu_hermes.formats.laravel import fields_of
from kombu_hermes.message import unix_seconds
from kombu_hermes.stores.checks import Finding
from kombu_hermes.stores.laravel_app import exception_text
from kombu_hermes.stores.laravel_app.options import AppOptions
from kombu_hermes.stores.laravel_app.sql import tables
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.pages import pages
from kombu_hermes.stores.values import Failure, State, Stored


class FailedRow(NamedTuple):
    """The handle of a Stored that is in the table. The id alone may repeat after ``queue:flush``."""

    id: int
    uuid: str


class FailedJobs:
    """The rows of our queue connection, whichever side wrote them. A missing table counts as empty."""

    def __init__(self, database: Database, options: AppOptions) -> None:
        self._database = database
        self._connection_name = options.queue_connection
        self.table = tables.failed_jobs(options.table_prefix + options.failed_table)
        self._is_ours = self.table.c.connection == options.queue_connection

    def is_there(self) -> bool:
        return self._database.has(self.table)

    @staticmethod
    def can_hold(queue: str, body: bytes) -> bool:
        """``queue:retry all`` would destroy a body that is no job."""
        return tables.is_name(queue) and tables.is_text(body) and bool(fields_of(body))

    def add(self, connection: sa.Connection, queue: str, body: bytes, failure: Failure) -> str:
        """Return the row's uuid. Adding the very same failure again changes nothing."""
        table, exception = self.table, exception_text.write(failure)
        row = {"connection": self._connection_name, "queue": queue, "payload": body, "exception": exception}
        own = fields_of(body).get("uuid")
        # The column is unique, but one job can fail twice, as when two of its handlers do.
        spare = str(uuid.UUID(bytes=hashlib.sha256(repr(row).encode()).digest()[:16], version=4))
        for name in [own, spare] if isinstance(own, str) and own and tables.is_name(own) else [spare]:
            taken = connection.execute(sa.select(*table.c[tuple(row)]).where(table.c.uuid == name)).first()
            if taken is None:
                moment = datetime.fromtimestamp(int(failure.failed_at), timezone.utc).replace(tzinfo=None)
                connection.execute(table.insert().values(uuid=name, failed_at=moment, **row))
            if taken is None or tuple(taken) == tuple(row.values()):
                break
        return name

    def take(self, connection: sa.Connection, row: FailedRow) -> bool:
        """Delete the row. False if it was gone."""
        statement = self.table.delete().where(self.table.c.id == row.id, self.table.c.uuid == row.uuid)
        return bool(connection.execute(statement).rowcount)

    def scan(self, queue: str) -> Iterator[Stored]:
        for row in pages(self._database, self.table, self._in(queue)) if self.is_there() else ():
            failure = exception_text.read(row.exception, _seconds(row.failed_at))
            yield Stored(queue, State.FAILED, row.payload, FailedRow(row.id, row.uuid), failure=failure)

    def count(self, queue: str) -> int:
        query = sa.select(sa.func.count()).where(self._in(queue))
        return int(self._database.rows(query)[0][0]) if self.is_there() else 0

    def queues(self) -> list[str]:
        query = sa.select(self.table.c.queue).where(self._is_ours).distinct()
        return [row.queue for row in self._database.rows(query)] if self.is_there() else []

    def delete(self, queue: str) -> None:
        if self.is_there():
            self._database.change(self.table.delete().where(self._in(queue)))

    def check(self) -> Iterator[Finding]:
        name = self.table.name
        if not self.is_there():
            yield Finding(
                "warning",
                f"There is no table {name!r}, so queue:failed does not list the jobs that fail in Python.",
                "Run make:queue-failed-table and migrate in artisan, or set the option 'failed_table'.",
            )
        elif "uuid" not in self._database.run(
            lambda each: {c["name"] for c in sa.inspect(each).get_columns(name)}, needs_own=False
        ):
            yield Finding(
                "problem",
                f"The table {name!r} has no column 'uuid'.",
                "Add it, as in Laravel 8's upgrade guide.",
            )

    def _in(self, queue: str) -> sa.ColumnElement[bool]:
        return self._is_ours & (self.table.c.queue == queue if tables.is_name(queue) else sa.false())


def _seconds(date: object) -> float:
    """0 for what is no date, such as MySQL's date of zeros."""
    try:
        return unix_seconds(datetime.fromisoformat(str(date)))
    except ValueError:
        return 0.0
