"""MySQL hangs up on a statement above ``max_allowed_packet``, which would look like an outage."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from kombu_hermes.errors import SerializeError, StoreError

#: The most bytes that one character can take in a statement, and that a number or a date can.
_CHARACTER_BYTES = 4
_VALUE_BYTES = 64
_HEADER_BYTES = 2


class StatementTooLarge(SerializeError, StoreError):
    """To a sender, the message cannot be written. To a worker that settles it, the store needs a repair."""


def refuse_large_statements(connection: sa.Connection) -> None:
    """The server fixes the limit for each connection as it opens."""
    limit = connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one()
    room = limit - _HEADER_BYTES

    @sa.event.listens_for(connection, "before_cursor_execute")
    def check(_: object, cursor: Any, statement: str, given: Any, context: object, is_many: bool) -> None:
        if is_many:  # The driver joins rows into statements of this length.
            cursor.max_stmt_length = min(cursor.max_stmt_length, room)
        for values in given if is_many else [given]:
            if _most_bytes(statement, values) <= room:
                continue
            if (size := len(cursor.mogrify(statement, values).encode(errors="replace"))) > room:
                raise StatementTooLarge(
                    f"The message needs a statement of {size} bytes, and the database takes {limit}. "
                    "Send less, or raise the server's max_allowed_packet"
                )


def _most_bytes(statement: str, values: Any) -> int:
    """A bound that is cheap, since the exact size takes a copy of the body."""
    return len(statement) + sum(
        _VALUE_BYTES + (_CHARACTER_BYTES * len(each) if isinstance(each, (str, bytes)) else 0)
        for each in (values.values() if isinstance(values, Mapping) else values)
    )
