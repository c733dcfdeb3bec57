"""What an operator does with jobs: search, cancel and prune. Each works a page at a time."""

import functools
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from celery_hermes.ledger import rows, tables
from celery_hermes.ledger.database import LedgerDatabase
from celery_hermes.ledger.tables import CANCELED, ERROR, PROCESSING, WAITING, jobs, links
from kombu_hermes.errors import ConfigurationError

PAGE = 500

_Test = sa.ColumnElement[bool]

_IS_LINKED = sa.exists().where(links.c.job_id == jobs.c.id).correlate(jobs)
_HAS_ATTEMPTS_LEFT = sa.and_(
    sa.func.coalesce(jobs.c.requeue_error, False),
    sa.or_(jobs.c.max_retries == 0, jobs.c.retries < jobs.c.max_retries),
)


@dataclass(frozen=True)
class Query:
    """A job must match every field that is set, by any one of its values."""

    ids: Collection[int] = ()
    message_ids: Collection[str] = ()
    queues: Collection[str] = ()
    types: Collection[str] = ()
    statuses: Collection[str] = ()
    owners: Collection[int] = ()
    objects: Collection[int] = ()
    contains: str | None = None

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if name != "contains" and not isinstance(values, (list, tuple, set, frozenset)):
                raise ConfigurationError(f"{name} must be a list")


class Search:
    """Finds, cancels and prunes jobs."""

    def __init__(self, database: LedgerDatabase) -> None:
        self._database = database

    def find(self, query: Query, *, unfinished: bool = False) -> Iterator[dict[str, Any]]:
        """Newest first."""
        page = functools.partial(self._page, query=query, unfinished=unfinished)
        found = self._database.run(functools.partial(page, below=None))
        while found:
            yield from found
            below = found[-1]["id"]
            found = self._database.run(functools.partial(page, below=below)) if len(found) == PAGE else []

    def cancel(self, job_ids: Sequence[int], reason: str | None) -> int:
        """Cancel those that are still unfinished, and say how many."""

        def work(connection: sa.Connection, ids: Sequence[int]) -> int:
            # A worker sets end_at when it drops the message. Until then, prune must keep the row.
            values = {"status": CANCELED, "end_at": None}
            values["status_desc"] = reason and self._database.fit(reason, tables.NOTE_LENGTH)
            change = jobs.update().where(jobs.c.id.in_(ids), self._unfinished(connection))
            return connection.execute(change, values).rowcount

        pages = (job_ids[start : start + PAGE] for start in range(0, len(job_ids), PAGE))
        return sum(self._database.run(functools.partial(work, ids=ids)) for ids in pages)

    def count_old(self, age: timedelta, stale: bool) -> int:
        def work(connection: sa.Connection) -> int:
            query = sa.select(sa.func.count()).select_from(jobs).where(self._old(connection, age, stale))
            return connection.execute(query).scalar_one()

        return self._database.run(work)

    def prune(self, age: timedelta, stale: bool) -> int:
        def work(connection: sa.Connection, above: int) -> tuple[list[int], int]:
            old = self._old(connection, age, stale)
            page = sa.select(jobs.c.id).where(old, jobs.c.id > above).order_by(jobs.c.id).limit(PAGE)
            ids = list(connection.scalars(page))
            # Tested again, for a job that was replayed meanwhile.
            deleted = connection.execute(jobs.delete().where(jobs.c.id.in_(ids), old)).rowcount
            if self._database.has_links(connection):
                has_row = sa.exists().where(jobs.c.id == links.c.job_id).correlate(links)
                connection.execute(links.delete().where(links.c.job_id.in_(ids), ~has_row))
            return ids, deleted

        total, ids = 0, [0]
        while ids:
            ids, deleted = self._database.run(functools.partial(work, above=ids[-1]))
            total += deleted
        return total

    def _unfinished(self, connection: sa.Connection) -> _Test:
        # RabbitRun's PHP workers leave a job at "error" while it waits for its retry.
        retrying = sa.and_(jobs.c.status == ERROR, _HAS_ATTEMPTS_LEFT)
        if self._database.has_links(connection):
            retrying &= ~_IS_LINKED
        return sa.or_(jobs.c.status.in_([WAITING, PROCESSING]), retrying)

    def _old(self, connection: sa.Connection, age: timedelta, stale: bool) -> _Test:
        before = tables.now() - age
        old = sa.and_(~self._unfinished(connection), jobs.c.end_at <= before)
        if stale and self._database.has_links(connection):
            # Never a RabbitRun job, which would be lost with its row, nor a canceled one, which would run.
            untouched = _IS_LINKED.where(sa.func.coalesce(jobs.c.start_at, links.c.created_at) <= before)
            old |= sa.and_(jobs.c.status.in_([WAITING, PROCESSING]), untouched)
        return old

    def _page(
        self, connection: sa.Connection, query: Query, unfinished: bool, below: int | None
    ) -> list[dict[str, Any]]:
        source: sa.FromClause = jobs
        message_id: sa.ColumnElement[Any] = sa.null()
        created_at: sa.ColumnElement[Any] = sa.null()
        digest: sa.ColumnElement[Any] = sa.null()
        type: sa.ColumnElement[Any] = jobs.c.queue  # As in RabbitRun, whose jobs have no link.
        if self._database.has_links(connection):
            source = jobs.outerjoin(links, links.c.job_id == jobs.c.id)
            message_id, created_at, digest = links.c.message_id, links.c.created_at, links.c.digest
            type = sa.func.coalesce(links.c.type, type)
        ours = message_id.label("message_id"), type.label("type"), created_at.label("created_at")
        select = sa.select(jobs, *ours).select_from(source)
        fit = self._database.fit
        tests: list[tuple[sa.ColumnElement[Any], Collection[Any]]] = [
            (jobs.c.id, query.ids),
            (digest, [rows.digest(each) for each in query.message_ids]),
            (jobs.c.queue, [fit(each) for each in query.queues]),
            (type, [fit(each) for each in query.types]),
            (jobs.c.status, query.statuses),
            (jobs.c.id_owner, query.owners),
            (jobs.c.id_object, query.objects),
        ]
        select = select.where(*(column.in_(values) for column, values in tests if values))
        if query.contains:
            select = select.where(
                sa.or_(
                    *(jobs.c.payload.contains(each, autoescape=True) for each in _spellings(query.contains))
                )
            )
        if unfinished:
            select = select.where(self._unfinished(connection))
        if below is not None:
            select = select.where(jobs.c.id < below)
        return [row._asdict() for row in connection.execute(select.order_by(jobs.c.id.desc()).limit(PAGE))]


def _spellings(text: str) -> set[str]:
    """Stored JSON escapes what is not ASCII, and PHP's escapes slashes too."""
    escaped = "".join(char if char.isascii() else json.dumps(char)[1:-1] for char in text)
    return {escaped, escaped.replace("/", "\\/")}
