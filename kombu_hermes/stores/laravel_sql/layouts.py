"""What differs between Laravel's table of jobs and our table of messages."""

import math
import re
import time
from abc import ABC, abstractmethod
from typing import Any

import sqlalchemy as sa

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.hermes import numeric
from kombu_hermes.formats.laravel import fields_of
from kombu_hermes.options import MAX_PRIVATE_PRIORITY, lane_of
from kombu_hermes.stores.laravel_app.sql.questions import MICROSECONDS, SECONDS
from kombu_hermes.stores.laravel_app.sql.tables import is_text
from kombu_hermes.stores.laravel_sql.tables import decode, digest, encode
from kombu_hermes.stores.values import Item

#: In a MySQL table that was made before April 2026, the column for attempts holds no more.
_MOST_ATTEMPTS = 255
_ADDED_ATTEMPTS = re.compile(rb', "attempts":\d{1,10}(?=\}\Z)')


class TableLayout(ABC):
    """A table with the columns id, queue, payload, attempts, reserved_at and available_at."""

    is_shared: int
    #: How many units of its times make a second.
    per_second: int
    now: sa.BindParameter[int]

    def __init__(self, table: sa.Table) -> None:
        self.table = table

    def ticks(self, seconds: float) -> int:
        return int(seconds * self.per_second)

    def available_at(self, item: Item) -> int:
        """A delay is rounded up, so that no message runs early."""
        now = time.time()
        if item.execute_at is None or item.execute_at <= now:
            return self.ticks(now)
        return min(math.ceil(item.execute_at * self.per_second), 2**62)

    @abstractmethod
    def holds(self, queue: str) -> sa.ColumnElement[bool]: ...

    @abstractmethod
    def order(self) -> list[sa.ColumnElement[Any]]:
        """The order in which rows are claimed."""

    @abstractmethod
    def new_row(self, queue: str, item: Item) -> dict[str, Any]: ...

    @abstractmethod
    def name_in(self, row: Any) -> str: ...

    @abstractmethod
    def lane_of(self, row: Any) -> int: ...

    @abstractmethod
    def body_of(self, payload: bytes, attempts: int) -> bytes:
        """What readers get for a row that has had so many attempts."""

    @abstractmethod
    def payload_of(self, body: bytes) -> bytes:
        """The inverse of ``body_of``."""


class JobsLayout(TableLayout):
    """Laravel counts attempts in the column, and the format reads them from the body."""

    is_shared, per_second, now = 1, 1, SECONDS

    def holds(self, queue: str) -> sa.ColumnElement[bool]:
        return self.table.c.queue == queue

    def order(self) -> list[sa.ColumnElement[Any]]:
        return [self.table.c.id]

    def new_row(self, queue: str, item: Item) -> dict[str, Any]:
        if not is_text(item.body):
            raise SerializeError("Laravel's table holds only UTF-8 text, with no zero byte")
        return {
            "queue": queue,
            "payload": self.payload_of(item.body),
            "attempts": min(_attempts_in(item.body), _MOST_ATTEMPTS),
            "available_at": self.available_at(item),
            "created_at": int(time.time()),
        }

    def name_in(self, row: Any) -> str:
        return str(row.queue)

    def lane_of(self, row: Any) -> int:
        return 0

    def body_of(self, payload: bytes, attempts: int) -> bytes:
        """JSON's readers take the last of two equal keys, so one is added and the rest is left alone."""
        if (
            not attempts
            or not payload.endswith(b"}")
            or not fields_of(payload)
            or _attempts_in(payload) >= attempts
        ):
            return payload
        return payload[:-1] + b', "attempts":%d}' % attempts

    def payload_of(self, body: bytes) -> bytes:
        found = _ADDED_ATTEMPTS.search(body, max(0, len(body) - 30))
        return body[: found.start()] + b"}" if found else body


class MessagesLayout(TableLayout):
    """Our own table, with lanes and exact times."""

    is_shared, per_second, now = 0, 1_000_000, MICROSECONDS

    def holds(self, queue: str) -> sa.ColumnElement[bool]:
        # With the lanes spelled out, the index skips the delayed messages of each.
        turns = [sa.literal_column(str(-lane), sa.Integer) for lane in range(MAX_PRIVATE_PRIORITY + 1)]
        return (self.table.c.queue_digest == digest(queue)) & self.table.c.turn.in_(turns)

    def order(self) -> list[sa.ColumnElement[Any]]:
        return [self.table.c.turn, self.table.c.available_at, self.table.c.id]

    def new_row(self, queue: str, item: Item) -> dict[str, Any]:
        return {
            "queue_digest": digest(queue),
            "queue": encode(queue),
            "payload": item.body,
            "turn": -lane_of(item.lane),
            "attempts": 0,
            "available_at": self.available_at(item),
        }

    def name_in(self, row: Any) -> str:
        return decode(row.queue)

    def lane_of(self, row: Any) -> int:
        return -int(row.turn)

    def body_of(self, payload: bytes, attempts: int) -> bytes:
        return payload

    def payload_of(self, body: bytes) -> bytes:
        return body


def _attempts_in(body: bytes) -> int:
    return int(max(0, min(numeric(fields_of(body).get("attempts")) or 0, 1e9)))
