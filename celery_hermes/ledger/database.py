"""The connection: opened on first use, safe across a fork, with its errors translated."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from celery_hermes.ledger import tables
from kombu_hermes import native, paths
from kombu_hermes.errors import ConfigurationError, StoreUnavailable

T = TypeVar("T")

_DEADLOCK = 1213  # MySQL has rolled the transaction back.
_TIMEOUTS = {"connect_timeout": 5, "read_timeout": 15, "write_timeout": 15}
_URL_FORM = "The ledger's URL must be like sqlite:///jobs.db or mysql+pymysql://user:password@host/database"
_NARROW_COLUMNS = sa.text(
    "SELECT COUNT(*) FROM information_schema.columns WHERE table_schema = DATABASE() "
    "AND table_name IN ('jobs', 'rabbit_monitor') AND character_set_name <> 'utf8mb4'"
)

# SQLite's locks go wrong in a child that inherits an open database, so none is open during a fork.
_sqlite_turn = threading.RLock()
_sqlite_engines: "weakref.WeakSet[sa.Engine]" = weakref.WeakSet()


def _before_fork() -> None:
    _sqlite_turn.acquire()
    for engine in _sqlite_engines:
        engine.dispose()


def _after_fork_in_child() -> None:
    global _sqlite_turn
    _sqlite_turn = threading.RLock()


native.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _sqlite_turn.release(), after_in_child=_after_fork_in_child
)


class LedgerUnavailable(StoreUnavailable):
    """The ledger's database cannot be reached, or refused a statement."""


class LedgerDatabase:
    """Runs the ledger's transactions, on an engine for each process."""

    def __init__(self, url: str) -> None:
        self._url = _parse(url)
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        self._engines: dict[int, sa.Engine] = {}  # A forked child must not use its parent's sockets.
        self._ready: set[sa.Table] = set()
        self._encoding = "utf-8"
        self._inode: int | None = None
        self._engine()  # A missing driver is reported now. This does not connect.

    def run(self, work: Callable[[sa.Connection], T], *, with_links: bool = False) -> T:
        """Do ``work`` in one transaction. Our own table is made only for work that needs it."""
        needed = {tables.jobs, tables.monitor, *([tables.links] if with_links else [])}
        try:
            with _sqlite_turn if self._is_sqlite else contextlib.nullcontext():
                if self._is_sqlite and (inode := paths.inode_of(str(self._url.database))) != self._inode:
                    self._inode, self._ready = inode, set()
                    self.close()  # SQLite would go on using the old file, which nobody else sees.
                if not needed <= self._ready:
                    self._prepare(needed - self._ready)
                return self._transact(work)
        except sa.exc.SQLAlchemyError as error:
            self._ready = set()  # The database may come back empty.
            cause = getattr(error, "orig", None) or error
            raise LedgerUnavailable(f"Cannot use the ledger at {self._url.set(query={})}: {cause}") from error

    def has_links(self, connection: sa.Connection) -> bool:
        return tables.links in self._ready or sa.inspect(connection).has_table(tables.links.name)

    def fit(self, text: str, length: int = tables.NAME_LENGTH) -> str:
        """Text that a column will take. Untrusted text must never make a statement fail."""
        return text[:length].encode(self._encoding, "backslashreplace").decode(self._encoding)[:length]

    def close(self) -> None:
        if engine := self._engines.get(os.getpid()):
            engine.dispose()

    def _transact(self, work: Callable[[sa.Connection], T], races_left: int = 3) -> T:
        try:
            with self._engine().begin() as connection:
                return work(connection)
        except sa.exc.DBAPIError as error:
            # Two processes may insert one message's row at once. The loser then finds the winner's.
            lost_race = isinstance(error, sa.exc.IntegrityError) or _DEADLOCK in getattr(
                error.orig, "args", ()
            )
            if not (lost_race and races_left):
                raise
        return self._transact(work, races_left - 1)

    def _engine(self) -> sa.Engine:
        if engine := self._engines.get(os.getpid()):
            return engine
        try:
            engine = self._sqlite_engine() if self._is_sqlite else self._mysql_engine()
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise ConfigurationError(
                f"The ledger's driver is missing ({error}). Run: pip install pymysql, and use mysql+pymysql://"
            ) from error
        return self._engines.setdefault(os.getpid(), engine)

    def _sqlite_engine(self) -> sa.Engine:
        engine = sa.create_engine(self._url, hide_parameters=True, connect_args={"timeout": 10})
        sa.event.listen(engine, "connect", _tune_sqlite)
        _sqlite_engines.add(engine)
        return engine

    def _mysql_engine(self) -> sa.Engine:
        timeouts = {name: value for name, value in _TIMEOUTS.items() if name not in self._url.query}
        return sa.create_engine(self._url, hide_parameters=True, pool_pre_ping=True, connect_args=timeouts)

    def _prepare(self, needed: set[sa.Table]) -> None:
        with self._engine().connect() as connection:
            for table in needed:
                _create_or_check(connection, table)
            if not self._is_sqlite and connection.scalar(_NARROW_COLUMNS):
                self._encoding = "cp1252"  # What both MySQL's latin1 and its three-byte utf8 can hold.
        self._ready = self._ready | needed


def _parse(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(_URL_FORM) from None  # The cause may quote the password.
    backend = url.get_backend_name()
    if backend not in ("sqlite", "mysql", "mariadb") or url.database in (None, "", ":memory:"):
        raise ConfigurationError(_URL_FORM)
    if "@" in (url.host or "") or (backend == "sqlite" and url.host):
        raise ConfigurationError(f"{_URL_FORM}, with the password percent-encoded")
    return url.set(database=os.path.abspath(str(url.database))) if backend == "sqlite" else url


def _tune_sqlite(connection: Any, record: object) -> None:
    # Readers then never wait for a writer, and a commit does not wait for the disk.
    with contextlib.suppress(connection.OperationalError):  # Another process is doing the same.
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")


def _create_or_check(connection: sa.Connection, table: sa.Table) -> None:
    try:
        table.create(connection, checkfirst=True)
    except sa.exc.DBAPIError:
        connection.rollback()
        if not sa.inspect(connection).has_table(table.name):  # Otherwise another process came first.
            raise
    connection.commit()
    found = {column["name"].lower() for column in sa.inspect(connection).get_columns(table.name)}
    if missing := [column.name for column in table.columns if column.name.lower() not in found]:
        raise LedgerUnavailable(
            f"The table {table.name!r} is not the ledger's: it lacks {', '.join(missing)}. "
            "Add those columns, or give the ledger another database"
        )
