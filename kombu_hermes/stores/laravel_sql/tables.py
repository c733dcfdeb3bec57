"""Our own tables, beside Laravel's. The version of their layout is in their names.

A name is untrusted text of any length, so it is kept as bytes, and found by its digest.
"""

import functools
import hashlib
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB

_BYTES = sa.LargeBinary().with_variant(LONGBLOB, "mysql", "mariadb")
_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_DIGEST = sa.String(32)


class OwnTables(NamedTuple):
    """Times are Unix microseconds."""

    metadata: sa.MetaData
    messages: sa.Table  # Like Laravel's jobs, for the private and transient queues.
    returns: sa.Table  # A row of jobs or messages that was delivered before, and how often that crashed.
    parked: sa.Table  # Messages that wait in a line, and the failed ones that failed_jobs cannot hold.
    records: sa.Table


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def digest(text: str) -> str:
    return hashlib.sha256(encode(text)).hexdigest()[:32]


@functools.cache
def own_tables(jobs_table: str) -> OwnTables:
    """They are named after the table of jobs, so that two queue connections in one database share nothing."""
    metadata, prefix = sa.MetaData(), f"{jobs_table}_hermes1_"

    def message_columns() -> list[sa.Column[Any]]:
        return [
            sa.Column("id", _ID, primary_key=True),
            sa.Column("queue_digest", _DIGEST, nullable=False),
            sa.Column("queue", _BYTES, nullable=False),
            sa.Column("payload", _BYTES, nullable=False),
            sa.Column("turn", sa.SmallInteger, nullable=False),  # Minus the lane, so that one index sorts.
            sa.Column("attempts", sa.Integer, nullable=False),
            sa.Column("available_at", sa.BigInteger, nullable=False),
        ]

    messages = sa.Table(
        f"{prefix}messages",
        metadata,
        *message_columns(),
        sa.Column("reserved_at", sa.BigInteger),
        sa.Index(f"{prefix}next", "queue_digest", "turn", "available_at", "id"),
        sqlite_autoincrement=True,
    )
    returns = sa.Table(
        f"{prefix}returns",
        metadata,
        sa.Column("is_shared", sa.SmallInteger, primary_key=True, autoincrement=False),
        sa.Column("row_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("available_at", sa.BigInteger, nullable=False),  # The row's, in case its id is used again.
        sa.Column("crashes", sa.Integer, nullable=False),
    )
    parked = sa.Table(
        f"{prefix}parked",
        metadata,
        *message_columns(),  # Here attempts and available_at are as the row had them.
        sa.Column("line", _DIGEST, nullable=False),  # Or "failed".
        sa.Column("place", sa.BigInteger, nullable=False),
        sa.Column("row_id", sa.BigInteger),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("failure", _BYTES),
        sa.Index(f"{prefix}first", "queue_digest", "line", "place", "id"),
        sqlite_autoincrement=True,
    )
    records = sa.Table(
        f"{prefix}records",
        metadata,
        sa.Column("table_digest", _DIGEST, primary_key=True),
        sa.Column("name_digest", _DIGEST, primary_key=True),
        sa.Column("name", _BYTES, nullable=False),
        sa.Column("value", _BYTES, nullable=False),
    )
    return OwnTables(metadata, messages, returns, parked, records)
