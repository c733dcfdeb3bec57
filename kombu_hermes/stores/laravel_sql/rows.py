"""The steps in the life of a row, in either table. Each runs on the connection that it is given."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from kombu_hermes.stores.laravel_app.sql.engines import can_skip_locked
from kombu_hermes.stores.laravel_app.sql.questions import Question, clock
from kombu_hermes.stores.laravel_sql.layouts import TableLayout
from kombu_hermes.stores.values import Claim, Item

#: The most that a column of attempts can hold, by its type. One more would be an error for the whole batch.
_FULL_COLUMN = (255, 32767, 65535)


@dataclass(slots=True)
class RowReservation:
    """A claim's handle. Every change to the row is guarded by ``key``.

    A row has no owner, but whoever takes it adds an attempt. We give that attempt back when we return a row
    unrun, so then we also lower ``available_at`` by one, and no two claims ever have the same key.
    """

    id: int
    attempts: int
    available_at: int
    earlier_attempts: int
    lane: int
    #: Until this time of the monotonic clock, its ack may wait to share a commit with others.
    ack_may_wait_until: float = 0.0

    @property
    def key(self) -> tuple[int, int, int]:
        return self.id, self.attempts, self.available_at

    @property
    def next_available_at(self) -> int:
        return max(self.available_at - 1, 0)


class Rows:
    """One table of waiting and reserved messages."""

    def __init__(self, layout: TableLayout, returns: sa.Table, visibility_timeout: float) -> None:
        self.layout = layout
        self.table = table = layout.table
        self._returns = returns
        self._is_return_of_ours = returns.c.is_shared == layout.is_shared
        self._is_return_of_row = sa.and_(
            self._is_return_of_ours,
            returns.c.row_id == table.c.id,
            returns.c.available_at == table.c.available_at,
        )
        self._is_free: sa.ColumnElement[bool] = table.c.reserved_at.is_(None)
        if visibility_timeout:
            self._is_free |= table.c.reserved_at < layout.now - math.ceil(
                visibility_timeout * layout.per_second
            )
        has_id = table.c.id.in_(sa.bindparam("ids", expanding=True))
        key = sa.tuple_(table.c.id, table.c.attempts, table.c.available_at)
        self._is_held = (
            has_id & key.in_(sa.bindparam("keys", expanding=True)) & table.c.reserved_at.is_not(None)
        )
        self._reserve = (
            table.update().where(has_id).values(reserved_at=layout.now, attempts=table.c.attempts + 1)
        )
        self._delete = table.delete().where(self._is_held)
        self._next = functools.lru_cache(maxsize=256)(self._next_query)

    def insert(
        self, connection: sa.Connection, queue: str, item: Item, crashes: int = 0, **values: Any
    ) -> None:
        row = self.layout.new_row(queue, item) | values
        result = connection.execute(self.table.insert(), row)
        if crashes:
            key: Any = result.inserted_primary_key
            self._note_return(connection, key.id, row["available_at"], crashes)

    def question(self, queue: str) -> Question:
        """Its answer is None unless the queue has something to claim."""
        return Question(self._any_due, (queue,))

    def reserve(self, connection: sa.Connection, queue: str, limit: int) -> list[Claim]:
        """As Laravel's pop does, this takes the rows whose reservation has lapsed too."""
        query = self._next(queue, can_skip_locked(connection))
        return self._claims(connection, queue, connection.execute(query, clock() | {"most": limit}).all())

    def reserve_row(
        self, connection: sa.Connection, queue: str, is_it: sa.ColumnElement[bool]
    ) -> list[Claim]:
        return self._claims(
            connection, queue, connection.execute(self._with_crashes(is_it).with_for_update()).all()
        )

    def delete(self, connection: sa.Connection, claims: Sequence[Claim]) -> bool:
        """False if none of the claims was still held. ``tidy`` deletes what is known of their returns."""
        return bool(connection.execute(self._delete, _guard([claim.handle.key for claim in claims])).rowcount)

    def release(self, connection: sa.Connection, claim: Claim, crashed: bool) -> None:
        """The row keeps its place in the queue. Only a crash costs an attempt."""
        held: RowReservation = claim.handle
        attempts = held.attempts if crashed else held.earlier_attempts
        statement = self.table.update().where(self._is_held)
        statement = statement.values(reserved_at=None, attempts=attempts, available_at=held.next_available_at)
        if connection.execute(statement, _guard([held.key])).rowcount:
            self._note_return(connection, held.id, held.next_available_at, claim.crashes + crashed)

    def renew(self, connection: sa.Connection, claims: Sequence[Claim]) -> list[Claim]:
        keys = [claim.handle.key for claim in claims]
        statement = (
            self.table.update().where(self._is_held).values(reserved_at=self.layout.ticks(time.time()))
        )
        if connection.execute(statement, _guard(keys)).rowcount == len(claims):
            return []
        held = self.held(connection, keys)
        return [claim for claim in claims if claim.handle.key not in held]

    def held(self, connection: sa.Connection, keys: Sequence[tuple[int, ...]]) -> set[tuple[int, ...]]:
        query = sa.select(*self.table.c["id", "attempts", "available_at"]).where(self._is_held)
        return {tuple(row) for row in connection.execute(query, _guard(keys))}

    def tidy(self, connection: sa.Connection) -> None:
        """Forget the returns of rows that have gone, whichever side took them."""
        returns = self._returns
        is_there = sa.exists().where(self.table.c.id == returns.c.row_id)
        query = sa.select(returns.c.row_id, returns.c.available_at).where(self._is_return_of_ours, ~is_there)
        if gone := [tuple(row) for row in connection.execute(query.limit(5000))]:
            is_gone = sa.tuple_(returns.c.row_id, returns.c.available_at).in_(gone)
            connection.execute(returns.delete().where(self._is_return_of_ours, is_gone))

    def _is_due(self, queue: str) -> sa.ColumnElement[bool]:
        return self.layout.holds(queue) & (self.table.c.available_at <= self.layout.now) & self._is_free

    def _any_due(self, queue: str) -> "sa.Select[Any]":
        return sa.select(self.table.c.id).where(self._is_due(queue)).limit(1)

    def _with_crashes(self, condition: sa.ColumnElement[bool]) -> "sa.Select[Any]":
        crashes = sa.select(self._returns.c.crashes).where(self._is_return_of_row).scalar_subquery()
        return sa.select(self.table, crashes.label("crashes")).where(condition)

    def _next_query(self, queue: str, skip_locked: bool) -> "sa.Select[Any]":
        query = self._with_crashes(self._is_due(queue)).order_by(*self.layout.order())
        return query.limit(sa.bindparam("most", type_=sa.Integer)).with_for_update(skip_locked=skip_locked)

    def _claims(self, connection: sa.Connection, queue: str, rows: Sequence[Any]) -> list[Claim]:
        claims, ordinary = [], []
        for row in rows:
            has_lapsed = row.reserved_at is not None
            crashes = (row.crashes or 0) + has_lapsed
            held = RowReservation(
                row.id, row.attempts + 1, row.available_at, row.attempts, self.layout.lane_of(row)
            )
            if row.attempts in _FULL_COLUMN:
                held.attempts, held.available_at = row.attempts, held.next_available_at
                values = {"available_at": held.available_at, "reserved_at": self.layout.ticks(time.time())}
                connection.execute(self.table.update().where(self.table.c.id == row.id).values(values))
            else:
                ordinary.append(row.id)
            if crashes:
                self._note_return(connection, row.id, held.available_at, crashes)
            body = self.layout.body_of(row.payload, row.attempts)
            claims.append(
                Claim(queue, body, held, crashes, redelivered=has_lapsed or row.crashes is not None)
            )
        if ordinary:
            connection.execute(
                self._reserve, {"ids": ordinary, self.layout.now.key: self.layout.ticks(time.time())}
            )
        return claims

    def _note_return(self, connection: sa.Connection, row_id: int, available_at: int, crashes: int) -> None:
        returns = self._returns
        connection.execute(returns.delete().where(self._is_return_of_ours, returns.c.row_id == row_id))
        row = {
            "is_shared": self.layout.is_shared,
            "row_id": row_id,
            "available_at": available_at,
            "crashes": crashes,
        }
        connection.execute(returns.insert(), row)


def _guard(keys: Sequence[tuple[int, ...]]) -> dict[str, Any]:
    """The ids are given apart as well, since not every database finds a tuple through its index."""
    return {"ids": [key[0] for key in keys], "keys": list(keys)}
