"""Looks at messages where they lie."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from kombu_hermes.formats.laravel import replayable
from kombu_hermes.stores.base import Browser
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.failed_jobs import FailedJobs, FailedRow
from kombu_hermes.stores.laravel_app.sql.pages import pages
from kombu_hermes.stores.laravel_app.unique import UniqueLocks
from kombu_hermes.stores.laravel_sql.parked import Parked, ParkedRow
from kombu_hermes.stores.laravel_sql.rows import Rows
from kombu_hermes.stores.values import Claim, Counts, Item, State, Stored


class WaitingRow(NamedTuple):
    """The handle of a Stored that is in its queue's table."""

    id: int
    available_at: int


class SqlBrowser(Browser):
    """Each change is one transaction."""

    def __init__(
        self,
        database: Database,
        home: Callable[[str], Rows],
        parked: Parked,
        failed: FailedJobs,
        locks: UniqueLocks,
    ) -> None:
        self._database = database
        self._home = home
        self._parked = parked
        self._failed = failed
        self._locks = locks

    def counts(self, queue: str) -> Counts:
        rows = self._home(queue)
        states = _states(rows)
        oldest = sa.func.min(sa.case((states[State.READY], rows.table.c.available_at)))
        query = sa.select(*(sa.func.count(sa.case((each, 1))) for each in states.values()), oldest)
        [(ready, delayed, in_flight, since)] = self._database.rows(query.where(rows.layout.holds(queue)))
        failed = self._parked.count(queue, State.FAILED) + (
            self._failed.count(queue) if rows.layout.is_shared else 0
        )
        blocked = self._parked.count(queue, State.BLOCKED)
        return Counts(ready, delayed, in_flight, failed, since and since / rows.layout.per_second, blocked)

    def scan(self, queue: str, state: State) -> Iterator[Stored]:
        rows = self._home(queue)
        layout = rows.layout
        if state in (State.BLOCKED, State.FAILED):
            yield from self._parked.scan(queue, state)
            yield from self._failed.scan(queue) if state is State.FAILED and layout.is_shared else ()
            return
        for row in pages(self._database, rows.table, layout.holds(queue) & _states(rows)[state]):
            body = layout.body_of(row.payload, max(0, row.attempts - (state is State.IN_FLIGHT)))
            due = row.available_at / layout.per_second if state is State.DELAYED else None
            yield Stored(queue, state, body, WaitingRow(row.id, row.available_at), due, layout.lane_of(row))

    def remove(self, stored: Stored) -> bool:
        if stored.state is State.IN_FLIGHT:
            return False
        return self._database.run(lambda connection: self._take(connection, stored))

    def revive(self, stored: Stored) -> bool:
        rows = self._home(stored.queue)
        is_replay = stored.state is State.FAILED and rows.layout.is_shared
        item = Item(replayable(stored.body) if is_replay else stored.body, time.time(), lane=stored.lane)

        def move(connection: sa.Connection) -> bool:
            if is_taken := self._take(connection, stored):
                rows.insert(connection, stored.queue, item)
            return is_taken

        return stored.state in (State.DELAYED, State.FAILED) and self._database.transact(move)

    def seize(self, stored: Stored) -> Claim | None:
        if stored.state is not State.READY:
            return None
        rows = self._home(stored.queue)
        claims = self._database.transact(
            lambda each: rows.reserve_row(each, stored.queue, _is(rows, stored.handle))
        )
        return next(iter(claims), None)

    def lock_of(self, stored: Stored) -> Callable[[], None]:
        return self._locks.lock_of(stored)

    def _take(self, connection: sa.Connection, stored: Stored) -> bool:
        if isinstance(stored.handle, FailedRow):
            return self._failed.take(connection, stored.handle)
        if isinstance(stored.handle, ParkedRow):
            return self._parked.take(connection, stored.handle)
        rows = self._home(stored.queue)
        return bool(connection.execute(rows.table.delete().where(_is(rows, stored.handle))).rowcount)


def _states(rows: Rows) -> dict[State, sa.ColumnElement[bool]]:
    is_waiting = rows.table.c.reserved_at.is_(None)
    is_due = rows.table.c.available_at <= rows.layout.ticks(time.time())
    return {
        State.READY: is_waiting & is_due,
        State.DELAYED: is_waiting & ~is_due,
        State.IN_FLIGHT: ~is_waiting,
    }


def _is(rows: Rows, row: WaitingRow) -> sa.ColumnElement[bool]:
    columns = rows.table.c
    return (columns.id == row.id) & (columns.available_at == row.available_at) & columns.reserved_at.is_(None)
