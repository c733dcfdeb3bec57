"""Reading a long table in bounded memory, without holding a connection or a lock in between."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from kombu_hermes.stores.laravel_app.sql.database import Database

_PAGE = 200


def pages(database: Database, table: sa.Table, condition: sa.ColumnElement[bool]) -> Iterator[Any]:
    """The matching rows, by id. Rows that are added meanwhile are left out, so that the scan ends."""
    last = database.rows(sa.select(sa.func.max(table.c.id)))[0][0] or 0
    query = sa.select(table).where(condition, table.c.id <= last).order_by(table.c.id).limit(_PAGE)
    rows = database.rows(query)
    while rows:
        yield from rows
        rows = database.rows(query.where(table.c.id > rows[-1].id)) if len(rows) == _PAGE else []
