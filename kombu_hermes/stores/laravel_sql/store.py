"""The store behind laravel-sql+…: Laravel's queues in its table of jobs, and Celery's own in ours."""

import contextlib
import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import sqlalchemy as sa

from kombu_hermes.errors import StoreError
from kombu_hermes.options import Options
from kombu_hermes.stores.base import PAUSED, ShutdownSignal, Store
from kombu_hermes.stores.checks import Checks
from kombu_hermes.stores.laravel_app.cache import Cache
from kombu_hermes.stores.laravel_app.checks import check_cache
from kombu_hermes.stores.laravel_app.signals import RestartSignal, paused_by_artisan
from kombu_hermes.stores.laravel_app.sql.cache import DatabaseCache
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.failed_jobs import FailedJobs
from kombu_hermes.stores.laravel_app.unique import UniqueLocks
from kombu_hermes.stores.laravel_sql import checks
from kombu_hermes.stores.laravel_sql.acks import WaitingAcks
from kombu_hermes.stores.laravel_sql.browser import SqlBrowser
from kombu_hermes.stores.laravel_sql.homes import Homes
from kombu_hermes.stores.laravel_sql.options import LaravelSqlOptions
from kombu_hermes.stores.laravel_sql.parked import Parked
from kombu_hermes.stores.laravel_sql.poller import Poller, shared_poller
from kombu_hermes.stores.laravel_sql.records import SqlRecords
from kombu_hermes.stores.laravel_sql.watcher import TableWatcher
from kombu_hermes.stores.values import (
    TRANSIENT_PREFIX,
    Capabilities,
    Claim,
    Copy,
    Counts,
    Failure,
    Item,
    State,
)

_DECLARED = "queues"
_ROWS_PER_COMMIT = 500
_TIDY_SECONDS = 60.0
#: Behind a backlog, a job that is done this soon after its claim has its ack wait for the next commit.
_QUICK_SECONDS = 0.25


class LaravelSqlStore(Store):
    """Each change is one transaction, so a crash leaves a message in one place."""

    options_class: ClassVar[type[Options]] = LaravelSqlOptions
    capabilities = Capabilities(php_reads_any_queue=True)
    batch_size: ClassVar[int] = 64

    def __init__(self, url: str, options: LaravelSqlOptions) -> None:
        url = url.partition("+")[2] + (options.driver_query and f"?{options.driver_query}")
        self._options = options
        self._pid = os.getpid()
        self._homes = homes = Homes(options)
        own = homes.own_tables
        self._database = database = Database(url, options.working_directory, own.metadata)
        self._poller = poller = shared_poller(
            (database.url, own.metadata, options.polling_interval),
            lambda: Poller(Database(url, options.working_directory, own.metadata), options.polling_interval),
        )
        self._ask = functools.partial(poller.ask, database)
        self._caches: list[Cache] = [DatabaseCache(database, options.table_prefix, self._ask)]
        self._closing = contextlib.ExitStack()
        if options.redis_url:
            # It is imported here because it needs the extra [redis].
            from kombu_hermes.stores.laravel_sql.redis_cache import OwnRedisCache

            self._caches.append(self._closing.enter_context(contextlib.closing(OwnRedisCache(options))))
        self._locks = UniqueLocks(self._caches, options)
        self._records = SqlRecords(database, own.records)
        self._failed = FailedJobs(database, options)
        self._parked = Parked(database, own.parked, homes.of, poller.stir)
        self._browser = SqlBrowser(database, homes.of, self._parked, self._failed, self._locks)
        self._acks = WaitingAcks(homes.of)
        self._watcher = TableWatcher(self._acks.flush)
        self._tidy_at = 0.0

    @property
    def records(self) -> SqlRecords:
        return self._records

    @property
    def browser(self) -> SqlBrowser:
        return self._browser

    @property
    def lines(self) -> Parked:
        return self._parked

    def paused(self, queues: Sequence[str]) -> frozenset[str]:
        records = self._ask([self._records.question(PAUSED, queue) for queue in queues])
        ours = (queue for queue, record in zip(queues, records, strict=True) if record is not None)
        return paused_by_artisan(self._caches, self._options, queues).union(ours)

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        return RestartSignal(self._caches, self._options, name)

    def connect(self) -> None:
        jobs = self._homes.jobs.table
        if not self._database.run(lambda each: sa.inspect(each).has_table(jobs.name), needs_own=False):
            raise StoreError(
                f"The database has no table {jobs.name!r}. Run: php artisan migrate. "
                "If it has another name, set the option 'table' or 'table_prefix'"
            )

    def checks(self, users: Sequence[str]) -> Checks:
        return {
            "database file": lambda: checks.check_file(self._database),
            "locking": lambda: checks.check_locking(self._database, self._failed),
            "clock": lambda: checks.check_clock(self._database, self._homes.jobs.table),
            "failed_jobs": self._failed.check,
            "cache": lambda: check_cache(self._caches, self._options),
        }

    def close(self) -> None:
        if self._pid == os.getpid():
            self._poller.remove(self._watcher)
            with contextlib.suppress(StoreError):  # Those jobs then run again.
                self._acks.flush(self._database)
        self._watcher.close()
        self._closing.close()
        self._database.close()

    def declare(self, queue: str) -> None:
        if self._records.get(_DECLARED, queue) is None:
            self._records.set(_DECLARED, queue, "")

    def exists(self, queue: str) -> bool:
        return self._records.get(_DECLARED, queue) is not None or self.counts(queue) != Counts()

    def queues(self) -> list[str]:
        found = {
            *self._records.all(_DECLARED),
            *self._parked.queues(),
            *self._database.run(self._homes.queues),
        }
        found.update(queue for queue in self._failed.queues() if self._homes.of(queue).layout.is_shared)
        return sorted(queue for queue in found if not queue.startswith(TRANSIENT_PREFIX))

    def counts(self, queue: str) -> Counts:
        return self._browser.counts(queue)

    def purge(self, queue: str) -> int:
        rows = self._homes.of(queue)
        waiting = rows.table.delete().where(rows.layout.holds(queue), rows.table.c.reserved_at.is_(None))
        return self._database.transact(
            lambda each: each.execute(waiting).rowcount + self._parked.delete(each, queue, State.BLOCKED)
        )

    def delete(self, queue: str) -> None:
        rows = self._homes.of(queue)
        everything = rows.table.delete().where(rows.layout.holds(queue))
        self._database.transact(lambda each: (each.execute(everything), self._parked.delete(each, queue)))
        if rows.layout.is_shared:
            self._failed.delete(queue)
        self._records.delete(_DECLARED, queue)

    def put(self, queue: str, item: Item) -> None:
        rows = self._homes.of(queue)
        self._database.run(lambda each: rows.insert(each, queue, item), needs_own=not rows.layout.is_shared)
        self._poller.stir(queue)

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        for start in range(0, len(entries), _ROWS_PER_COMMIT):
            part = entries[start : start + _ROWS_PER_COMMIT]
            self._database.transact(functools.partial(self._homes.insert_many, part), once=True)
            for index in range(start, start + len(part)):
                on_stored(index)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        self._database.transact(self._keeping(queue, Copy(item, failure)))

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        """From the first of the queues that has anything, so that an error never strands earlier claims."""
        for queue in queues:
            if (fresh or queue not in self._watcher.quiet) and (claims := self._claim(queue, limit)):
                return self._locks.examine(claims, self.release)
        return []

    def _claim(self, queue: str, limit: int) -> list[Claim]:
        def take(connection: sa.Connection) -> list[Claim]:
            delete_acked(connection)
            return self._homes.of(queue).reserve(connection, queue, limit)

        with self._acks.taken() as delete_acked:
            claims = self._database.transact(take)
        if len(claims) < limit:
            self._watcher.rest(queue)
        if claims and not queue.startswith(TRANSIENT_PREFIX):  # Heartbeats come even when all is idle.
            self._poller.hurry()
            for claim in claims if len(claims) == limit else ():
                claim.handle.ack_may_wait_until = 0.0 if claim.crashes else time.monotonic() + _QUICK_SECONDS
        return claims

    def ack(self, claim: Claim) -> None:
        self._locks.free(claim)
        if time.monotonic() < claim.handle.ack_may_wait_until and claim.queue in self._watcher.questions:
            self._acks.add(claim)
        else:
            self._database.run(lambda each: self._homes.of(claim.queue).delete(each, [claim]))

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        self._database.transact(lambda each: self._homes.of(claim.queue).release(each, claim, crashed))
        self._poller.stir(claim.queue)

    def fail(self, claim: Claim, failure: Failure) -> None:
        self.replace(claim, [Copy(Item(claim.body, time.time(), lane=claim.handle.lane), failure)])

    def forward(self, claim: Claim, queue: str) -> None:
        if self._homes.of(claim.queue) is self._homes.of(queue):
            self._move(claim, queue, [Copy(Item(claim.body, time.time(), lane=claim.handle.lane))])
        else:
            reason = f"Cannot forward to {queue!r}: Laravel's queues and Celery's own hold different formats"
            self.fail(claim, Failure(reason))

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        self._locks.free(claim, copies)
        self._move(claim, claim.queue, copies)

    def _move(self, claim: Claim, queue: str, copies: Sequence[Copy]) -> None:
        steps = [self._keeping(queue, each) for each in copies]

        def move(connection: sa.Connection) -> None:
            for step in steps if self._homes.of(claim.queue).delete(connection, [claim]) else ():
                step(connection)

        self._database.transact(move)
        self._poller.stir(queue)

    def _keeping(self, queue: str, copy: Copy) -> Callable[[sa.Connection], object]:
        """Return what stores the copy, in its queue or among the failed."""
        rows, failure = self._homes.of(queue), copy.failure
        if failure is None:
            return lambda each: rows.insert(each, queue, copy.item, copy.crashes)
        item = dataclasses.replace(copy.item, body=rows.layout.payload_of(copy.item.body))
        if rows.layout.is_shared and self._failed.can_hold(queue, item.body) and self._failed.is_there():
            return lambda each: self._failed.add(each, queue, item.body, failure)
        return lambda each: self._parked.add_failed(each, queue, item, failure)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        return self._database.run(functools.partial(self._homes.renew, claims))

    def maintain(self, queues: Sequence[str]) -> None:
        """A claim takes lapsed rows itself, as Laravel's pop does: looking for them would read every row."""
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_SECONDS
            self._database.run(self._homes.tidy)

    def watch(self, queue: str) -> None:
        self._watcher.watch(queue, self._homes.of(queue).question(queue))
        self._poller.add(self._watcher)

    def unwatch(self, queue: str) -> None:
        self._watcher.unwatch(queue)

    def fileno(self) -> int | None:
        return self._watcher.fileno()

    def refresh(self) -> None:
        self._watcher.refresh()

    def empty_until(self) -> Mapping[str, float]:
        return dict.fromkeys(self._watcher.quiet.copy(), math.inf)

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return math.inf if self._watcher.quiet.issuperset(queues) else self._options.polling_interval
