"""Laravel's own tables, as far as we use them. Its migrations make them, and we never do."""

import functools
from typing import Any

import sqlalchemy as sa

LONGEST_NAME = 255


class Utf8(sa.TypeDecorator[bytes]):
    """A text column whose values are bytes to us."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else value.decode()

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> bytes | None:
        return value.encode(errors="surrogateescape") if isinstance(value, str) else value


class UnparsedDateTime(sa.TypeDecorator[Any]):
    """Read as the driver gives it. SQLite takes any text for a date, and one bad one would fail the query."""

    impl = sa.DateTime
    cache_ok = True

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> None:
        return None


def is_text(body: bytes) -> bool:
    """Whether every database can keep these bytes in a text column."""
    try:
        return "\0" not in body.decode()
    except UnicodeDecodeError:
        return False


def is_name(text: str) -> bool:
    """Whether this fits a column that Laravel declares as a string."""
    return len(text) <= LONGEST_NAME and is_text(text.encode(errors="surrogatepass"))


def _table(name: str, **columns: Any) -> sa.Table:
    return sa.Table(
        name, sa.MetaData(), *(sa.Column(key, kind, primary_key=key == "id") for key, kind in columns.items())
    )


@functools.cache
def jobs(name: str) -> sa.Table:
    times = dict.fromkeys(("reserved_at", "available_at", "created_at"), sa.BigInteger)
    return _table(name, id=sa.BigInteger, queue=sa.String, payload=Utf8, attempts=sa.Integer, **times)


@functools.cache
def failed_jobs(name: str) -> sa.Table:
    names = dict.fromkeys(("uuid", "connection", "queue"), sa.String)
    return _table(
        name, id=sa.BigInteger, **names, payload=Utf8, exception=sa.Text, failed_at=UnparsedDateTime
    )


@functools.cache
def cache(name: str) -> sa.Table:
    return _table(name, key=sa.String, value=Utf8, expiration=sa.BigInteger)


@functools.cache
def cache_locks(name: str) -> sa.Table:
    return _table(name, key=sa.String, owner=sa.String, expiration=sa.BigInteger)
