"""Laravel's database cache store."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from kombu_hermes.stores.laravel_app.cache import Cache
from kombu_hermes.stores.laravel_app.sql import tables
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.questions import SECONDS, Ask, Question

_NUMBER = re.compile(rb"\A[id]:(.*);\Z")
_FOREVER_SECONDS = 315_360_000
_LAST_SECOND = 2**31 - 1  # The column is a signed integer before Laravel 13.


class DatabaseCache(Cache):
    """The tables ``cache`` and ``cache_locks``. Where one is missing, it counts as empty."""

    name = "database"

    def __init__(self, database: Database, table_prefix: str, ask: Ask) -> None:
        self._database = database
        self._ask = ask
        self._values = tables.cache(f"{table_prefix}cache")
        self._locks = locks = tables.cache_locks(f"{table_prefix}cache_locks")
        self._owners = sa.select(locks.c.key, locks.c.owner).where(
            locks.c.key.in_(sa.bindparam("keys", expanding=True)), locks.c.expiration > SECONDS
        )

    def is_there(self) -> bool:
        return self._database.has(self._values)

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        if not self.is_there():
            return [None] * len(keys)
        values = self._ask([Question(_value, (self._values, key)) for key in keys])
        return [value and _NUMBER.sub(rb"\1", value) for value in values]

    def set_number(self, key: str, digits: bytes) -> None:
        table = self._values
        row = {
            "value": b"d:%b;" % digits,
            "expiration": min(int(time.time()) + _FOREVER_SECONDS, _LAST_SECOND),
        }

        def write(connection: sa.Connection) -> None:
            if not connection.execute(table.update().where(table.c.key == key).values(row)).rowcount:
                connection.execute(table.insert().values(key=key, **row))

        self._database.run(write)

    def lock_owners(self, keys: Sequence[str]) -> dict[str, str]:
        if not self._database.has(self._locks):
            return {}
        values = {"keys": list(filter(tables.is_name, keys)), "seconds": int(time.time())}
        return self._database.run(
            lambda connection: {row.key: row.owner for row in connection.execute(self._owners, values)}
        )

    def locks_with(self, fragment: str) -> Iterator[str]:
        if self._database.has(self._locks) and tables.is_name(fragment):
            key, is_held = self._locks.c.key, self._locks.c.expiration > int(time.time())
            query = sa.select(key).where(key.contains(fragment, autoescape=True), is_held)
            yield from (row.key for row in self._database.rows(query))

    def free_lock(self, key: str, owner: str) -> None:
        locks = self._locks
        self._database.change(locks.delete().where(locks.c.key == key, locks.c.owner == owner))


def _value(table: sa.Table, key: str) -> "sa.Select[Any]":
    return sa.select(table.c.value).where(table.c.key == key, table.c.expiration > SECONDS)
