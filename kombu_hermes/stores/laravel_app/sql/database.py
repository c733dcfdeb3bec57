"""Connections to the application's database: opened on first use, and safe across threads and forks."""

import contextlib
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from kombu_hermes import native, paths
from kombu_hermes.stores.laravel_app.sql import engines

T = TypeVar("T")

_TRIES = 5
_MOST_IDLE = 8
_ABSENCE_SECONDS = 30.0
_FOREVER = float("inf")

_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
#: A forked child keeps its parent's connections here, since collecting them would end the parent's sessions.
_inherited: list[sa.Connection] = []
#: SQLite's locks go wrong in a child that inherits an open database, so none is open during a fork.
_sqlite_turn = native.original("_thread", "RLock")()


class Database:
    """Runs statements and transactions, and raises only StoreError. ``own`` tables are made when needed."""

    def __init__(self, url: str, directory: str, own: sa.MetaData | None = None) -> None:
        self.url = engines.parse_url(url, directory)
        self._engine = engines.make_engine(self.url)
        self.is_sqlite = self._engine.name == "sqlite"
        self._own = own
        self._has_own = False
        self._inode: int | None = None
        self._seen: dict[str, float] = {}
        # SQLAlchemy's pool would send a rollback after each use, which doubles the round trips.
        self._idle: list[sa.Connection] = []
        self._open: set[sa.Connection] = set()
        _databases.add(self)

    def run(self, work: Callable[[sa.Connection], T], *, needs_own: bool = True) -> T:
        """Do ``work``, of which each statement commits by itself. It may be repeated after an error."""
        if needs_own and not self._has_own and (own := self._own):
            self.run(lambda connection: _create(connection, own), needs_own=False)
            self._has_own = True
        tries = 0
        while True:
            tries += 1
            try:
                with _sqlite_turn if self.is_sqlite else contextlib.nullcontext():
                    return self._use(work)
            except sa.exc.SQLAlchemyError as error:
                if engines.is_disconnect(error):
                    self.close()  # The other idle connections are probably broken too.
                if not (
                    tries < 2
                    if engines.is_disconnect(error)
                    else engines.is_lost_race(error) and tries < _TRIES
                ):
                    self._has_own, self._seen = False, {}  # migrate:fresh drops every table.
                    raise engines.translate(error, self.url) from None  # The cause may quote a body.

    def transact(
        self, work: Callable[[sa.Connection], T], *, needs_own: bool = True, once: bool = False
    ) -> T:
        """Do ``work`` in one transaction. With ``once``, it is not repeated if it may have committed."""

        def whole(connection: sa.Connection) -> T:
            # A SQLite transaction that reads first cannot wait for the write lock later.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            result = work(connection)
            try:
                connection.exec_driver_sql("COMMIT")
            except sa.exc.SQLAlchemyError as error:
                if once and engines.is_disconnect(error):
                    raise engines.translate(error, self.url) from None
                raise
            return result

        return self.run(whole, needs_own=needs_own)

    def rows(self, query: sa.Executable, *, needs_own: bool = True) -> list[Any]:
        return self.run(lambda connection: list(connection.execute(query)), needs_own=needs_own)

    def change(self, statement: sa.Executable) -> int:
        """Run one statement, and say how many rows it matched."""
        return self.run(lambda connection: connection.execute(statement).rowcount)

    def has(self, table: sa.Table) -> bool:
        """Whether one of Laravel's tables exists. Not within a transaction, as it takes a connection."""
        seen = self._seen.get(table.name, 0.0)
        if time.monotonic() >= seen:
            is_there = self.run(
                lambda connection: sa.inspect(connection).has_table(table.name), needs_own=False
            )
            self._seen[table.name] = seen = _FOREVER if is_there else time.monotonic() + _ABSENCE_SECONDS
        return seen == _FOREVER

    def close(self) -> None:
        """Close the idle connections. The next use opens another."""
        with contextlib.suppress(IndexError), _sqlite_turn if self.is_sqlite else contextlib.nullcontext():
            while True:
                self._drop(self._idle.pop())

    def forget_parent(self) -> None:
        _inherited.extend(self._open)
        self._idle, self._open = [], set()

    def _use(self, work: Callable[[sa.Connection], T]) -> T:
        if self.is_sqlite and (inode := paths.inode_of(str(self.url.database))) != self._inode:
            self._inode, self._seen = inode, {}
            self.close()  # SQLite would go on using the old file, which nobody else sees.
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = engines.connect(self._engine)
            self._open.add(connection)
        try:
            result = work(connection)
        except BaseException:
            self._drop(connection)  # This rolls back, whatever state the connection was left in.
            raise
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            self._drop(connection)
        return result

    def _drop(self, connection: sa.Connection) -> None:
        self._open.discard(connection)
        with contextlib.suppress(sa.exc.SQLAlchemyError):
            connection.close()


def _create(connection: sa.Connection, metadata: sa.MetaData) -> None:
    for table in metadata.sorted_tables:
        try:
            table.create(connection, checkfirst=True)
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated or not sa.inspect(connection).has_table(table.name):
                raise  # Otherwise another process came first.


def _before_fork() -> None:
    _sqlite_turn.acquire()
    for database in list(_databases):
        if database.is_sqlite:
            database.close()


def _after_fork_in_child() -> None:
    global _sqlite_turn
    _sqlite_turn = native.original("_thread", "RLock")()
    for database in _databases:
        database.forget_parent()


native.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _sqlite_turn.release(), after_in_child=_after_fork_in_child
)
