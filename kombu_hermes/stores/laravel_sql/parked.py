"""Messages that are out of their queue: those that wait for a slot, and failed ones."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from kombu_hermes.stores.base import Lines
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.pages import pages
from kombu_hermes.stores.laravel_sql.rows import RowReservation, Rows
from kombu_hermes.stores.laravel_sql.tables import decode, digest, encode
from kombu_hermes.stores.values import Claim, Failure, Item, State, Stored

_FAILED = "failed"


class ParkedRow(NamedTuple):
    """The handle of a Stored that is in this table."""

    id: int


class Parked(Lines):
    """One table for both states. PHP never reads it."""

    def __init__(
        self,
        database: Database,
        table: sa.Table,
        home: Callable[[str], Rows],
        on_ready: Callable[[str], None],
    ) -> None:
        self._database = database
        self._table = table
        self._home = home
        self._on_ready = on_ready

    def mark(self, claim: Claim) -> str:
        claim.handle.ack_may_wait_until = 0.0  # Its slot must be free as soon as it is acked.
        return ".".join(map(str, claim.handle.key))

    def is_held(self, queue: str, mark: str) -> bool:
        parts = mark.split(".")
        if len(parts) != 3 or not all(part.isdecimal() for part in parts):
            return False
        return bool(self._database.run(lambda each: self._home(queue).held(each, [tuple(map(int, parts))])))

    def block(self, claim: Claim, line: str, order: float) -> None:
        held: RowReservation = claim.handle
        row = _row(claim.queue, claim.body, held.lane) | {"line": line, "place": round(order * 1e6)}
        row |= {"row_id": held.id, "crashes": claim.crashes}
        row |= {"attempts": held.earlier_attempts, "available_at": held.next_available_at}
        self._database.transact(
            lambda each: (
                self._home(claim.queue).delete(each, [claim]) and each.execute(self._table.insert(), row)
            )
        )

    def first(self, queue: str, line: str) -> float | None:
        rows = self._database.rows(self._first(queue, line).with_only_columns(self._table.c.place))
        return rows[0].place / 1e6 if rows else None

    def unblock(self, queue: str, line: str) -> float | None:
        rows = self._home(queue)

        def move(connection: sa.Connection) -> float | None:
            while found := connection.execute(self._first(queue, line)).all():
                row = found[0]
                if self.take(connection, ParkedRow(row.id)):  # Otherwise another process came first.
                    values = {"attempts": row.attempts, "available_at": row.available_at}
                    # Its old id is its place in the queue, unless the table has been emptied and refilled.
                    if not connection.execute(
                        sa.select(rows.table.c.id).where(rows.table.c.id == row.row_id)
                    ).all():
                        values["id"] = row.row_id
                    rows.insert(
                        connection, queue, Item(row.payload, 0, lane=-row.turn), row.crashes, **values
                    )
                    return float(row.place / 1e6)
            return None

        order = self._database.transact(move)
        self._on_ready(queue)
        return order

    def length(self, queue: str, line: str) -> int:
        return self._count(self._in(queue) & (self._table.c.line == line))

    def names(self, queue: str) -> list[str]:
        query = sa.select(self._table.c.line).where(self._in(queue, State.BLOCKED)).distinct()
        return [row.line for row in self._database.rows(query)]

    def add_failed(self, connection: sa.Connection, queue: str, item: Item, failure: Failure) -> None:
        row = _row(queue, item.body, item.lane) | {"line": _FAILED, "failure": failure.to_bytes()}
        connection.execute(
            self._table.insert(), dict.fromkeys(("place", "crashes", "attempts", "available_at"), 0) | row
        )

    def take(self, connection: sa.Connection, row: ParkedRow) -> bool:
        """Delete the row. False if it was gone."""
        return bool(connection.execute(self._table.delete().where(self._table.c.id == row.id)).rowcount)

    def scan(self, queue: str, state: State) -> Iterator[Stored]:
        for row in pages(self._database, self._table, self._in(queue, state)):
            failure = Failure.from_bytes(row.failure or b"")
            yield Stored(queue, state, row.payload, ParkedRow(row.id), lane=-row.turn, failure=failure)

    def count(self, queue: str, state: State | None = None) -> int:
        return self._count(self._in(queue, state))

    def queues(self) -> list[str]:
        return [decode(row.queue) for row in self._database.rows(sa.select(self._table.c.queue).distinct())]

    def delete(self, connection: sa.Connection, queue: str, state: State | None = None) -> int:
        return connection.execute(self._table.delete().where(self._in(queue, state))).rowcount

    def _in(self, queue: str, state: State | None = None) -> sa.ColumnElement[bool]:
        is_in, line = self._table.c.queue_digest == digest(queue), self._table.c.line
        return (
            is_in
            if state is None
            else is_in & (line == _FAILED if state is State.FAILED else line != _FAILED)
        )

    def _count(self, condition: sa.ColumnElement[bool]) -> int:
        return int(self._database.rows(sa.select(sa.func.count()).where(condition))[0][0])

    def _first(self, queue: str, line: str) -> "sa.Select[Any]":
        table = self._table
        return (
            sa.select(table)
            .where(self._in(queue), table.c.line == line)
            .order_by(table.c.place, table.c.id)
            .limit(1)
        )


def _row(queue: str, body: bytes, lane: int) -> dict[str, Any]:
    return {"queue_digest": digest(queue), "queue": encode(queue), "payload": body, "turn": -lane}
