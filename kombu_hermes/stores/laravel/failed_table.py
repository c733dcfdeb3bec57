"""``failed_jobs`` and the cache's tables, for an application whose queue is in Redis."""

import functools
from collections.abc import Callable

import sqlalchemy as sa

from kombu_hermes.stores.laravel_app.options import AppOptions
from kombu_hermes.stores.laravel_app.sql.cache import DatabaseCache
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.failed_jobs import FailedJobs, FailedRow
from kombu_hermes.stores.laravel_app.sql.questions import ask
from kombu_hermes.stores.values import Failure


class FailedTable(FailedJobs):
    """Has connections of its own, to ``database_url``, and makes no table there."""

    def __init__(self, url: str, options: AppOptions) -> None:
        database = Database(url, options.working_directory)
        super().__init__(database, options)
        self.cache = DatabaseCache(database, options.table_prefix, functools.partial(ask, database))
        self.close = database.close

    def keep(self, queue: str, body: bytes, failure: Failure) -> str | None:
        """Add a row, and return its uuid. None if the table is missing, or is no place for this body."""
        if not (self.can_hold(queue, body) and self.is_there()):
            return None
        return self._database.run(lambda connection: self.add(connection, queue, body, failure))

    def move_out(self, row: FailedRow, store_elsewhere: Callable[[], object]) -> bool:
        """The row is locked meanwhile, so only one caller moves it. A crash may leave it in both places."""

        def move(connection: sa.Connection) -> bool:
            if is_taken := self.take(connection, row):
                store_elsewhere()
            return is_taken

        return self._database.transact(move)

    def forget(self, uuid: str) -> None:
        self._database.change(self.table.delete().where(self.table.c.uuid == uuid))
