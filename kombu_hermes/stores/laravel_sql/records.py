"""Records, as the rows of one table."""

import time
from typing import Any

import sqlalchemy as sa

from kombu_hermes.stores.base import Records
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.questions import Question
from kombu_hermes.stores.laravel_sql.tables import decode, digest, encode


class SqlRecords(Records):
    """When two processes insert one key at once, the loser is repeated, and then finds the winner's row."""

    def __init__(self, database: Database, table: sa.Table) -> None:
        self._database = database
        self._table = table

    def question(self, table: str, key: str) -> Question:
        """Its answer is None unless there is such a record."""
        return Question(_value, (self._table, table, key))

    def get(self, table: str, key: str) -> str | None:
        rows = self._database.rows(_value(self._table, table, key))
        return decode(rows[0].value) if rows else None

    def all(self, table: str) -> dict[str, str]:
        query = sa.select(self._table).where(self._table.c.table_digest == digest(table))
        return {decode(row.name): decode(row.value) for row in self._database.rows(query)}

    def set(self, table: str, key: str, value: str) -> None:
        update = self._table.update().where(_is(self._table, table, key)).values(value=encode(value))
        self._database.run(
            lambda each: each.execute(update).rowcount or self._insert(each, table, key, value)
        )

    def delete(self, table: str, key: str) -> None:
        self._database.change(self._table.delete().where(_is(self._table, table, key)))

    def swap(self, table: str, key: str, old: str | None, new: str | None) -> bool:
        def add(connection: sa.Connection) -> bool:
            is_free = not connection.execute(_value(self._table, table, key)).all()
            return is_free and (new is None or self._insert(connection, table, key, new))

        if old is None:
            return self._database.run(add)
        statement = self._table.delete() if new is None else self._table.update().values(value=encode(new))
        is_unchanged = _is(self._table, table, key) & (self._table.c.value == encode(old))
        return bool(self._database.change(statement.where(is_unchanged)))

    def now(self) -> float:
        """Laravel's table holds its workers' own times, so their clocks must agree already."""
        return time.time()

    def _insert(self, connection: sa.Connection, table: str, key: str, value: str) -> bool:
        row = {
            "table_digest": digest(table),
            "name_digest": digest(key),
            "name": encode(key),
            "value": encode(value),
        }
        return bool(connection.execute(self._table.insert(), row))


def _is(records: sa.Table, table: str, key: str) -> sa.ColumnElement[bool]:
    return (records.c.table_digest == digest(table)) & (records.c.name_digest == digest(key))


def _value(records: sa.Table, table: str, key: str) -> "sa.Select[Any]":
    return sa.select(records.c.value).where(_is(records, table, key))
