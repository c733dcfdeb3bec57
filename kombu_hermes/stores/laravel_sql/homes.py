"""Which of the two tables holds a queue, and the steps that span both."""

import itertools
from collections.abc import Sequence

import sqlalchemy as sa

from kombu_hermes.stores.laravel_app.sql import tables
from kombu_hermes.stores.laravel_sql.layouts import JobsLayout, MessagesLayout
from kombu_hermes.stores.laravel_sql.options import LaravelSqlOptions
from kombu_hermes.stores.laravel_sql.rows import Rows
from kombu_hermes.stores.laravel_sql.tables import own_tables
from kombu_hermes.stores.values import Claim, Item

_RENEWALS_PER_STATEMENT = 200


class Homes:
    """Laravel's queues are in its table of jobs, and all others in our table of messages."""

    def __init__(self, options: LaravelSqlOptions) -> None:
        name, timeout = options.table_prefix + options.table, options.visibility_timeout
        self._priority_of = options.priority_of
        self.own_tables = own = own_tables(name)
        self.jobs = Rows(JobsLayout(tables.jobs(name)), own.returns, timeout)
        self._both = self.jobs, Rows(MessagesLayout(own.messages), own.returns, timeout)

    def of(self, queue: str) -> Rows:
        return self._both[self._priority_of(queue) is None]

    def queues(self, connection: sa.Connection) -> list[str]:
        return [
            name
            for rows in self._both
            for row in connection.execute(sa.select(rows.table.c.queue).distinct()).all()
            if self.of(name := rows.layout.name_in(row)) is rows
        ]

    def insert_many(self, entries: Sequence[tuple[str, Item]], connection: sa.Connection) -> None:
        for rows, neighbours in itertools.groupby(entries, lambda entry: self.of(entry[0])):
            connection.execute(rows.table.insert(), [rows.layout.new_row(*entry) for entry in neighbours])

    def renew(self, claims: Sequence[Claim], connection: sa.Connection) -> list[Claim]:
        lost = []
        for rows in self._both:
            its_own = [claim for claim in claims if self.of(claim.queue) is rows]
            for start in range(0, len(its_own), _RENEWALS_PER_STATEMENT):
                lost += rows.renew(connection, its_own[start : start + _RENEWALS_PER_STATEMENT])
        return lost

    def tidy(self, connection: sa.Connection) -> None:
        for rows in self._both:
            rows.tidy(connection)
