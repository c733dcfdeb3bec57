"""The store behind laravel-redis://: Laravel's queues on Laravel's keys, and Celery's own on RedisStore's."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from kombu_hermes.errors import import_extra
from kombu_hermes.options import Options
from kombu_hermes.stores.base import Browser, Lines, Records, ShutdownSignal, Store
from kombu_hermes.stores.checks import Checks
from kombu_hermes.stores.laravel.browser import LaravelBrowser
from kombu_hermes.stores.laravel.checks import check_horizon
from kombu_hermes.stores.laravel.failures import Failures
from kombu_hermes.stores.laravel.horizon import Horizon
from kombu_hermes.stores.laravel.keys import KeyMap
from kombu_hermes.stores.laravel.lines import LaravelLines
from kombu_hermes.stores.laravel.options import LaravelOptions
from kombu_hermes.stores.laravel.queues import LaravelQueues
from kombu_hermes.stores.laravel_app.cache import Cache
from kombu_hermes.stores.laravel_app.checks import check_cache
from kombu_hermes.stores.laravel_app.redis_cache import RedisCache
from kombu_hermes.stores.laravel_app.signals import RestartSignal, paused_by_artisan
from kombu_hermes.stores.laravel_app.unique import UniqueLocks
from kombu_hermes.stores.redis.checks.server import EMPTY_NOTE, checks
from kombu_hermes.stores.redis.checks.strays import prefix_advice
from kombu_hermes.stores.redis.client import RedisClient
from kombu_hermes.stores.redis.store import RedisStore
from kombu_hermes.stores.redis.waker import Waker
from kombu_hermes.stores.redis.writes import write_many
from kombu_hermes.stores.values import Capabilities, Claim, Copy, Counts, Failure, Item

if TYPE_CHECKING:
    from kombu_hermes.stores.laravel.failed_table import FailedTable


class LaravelStore(Store):
    """Passes each call to the layout that holds the queue: Laravel's, or our own."""

    options_class: ClassVar[type[Options]] = LaravelOptions
    capabilities = Capabilities(empty_note=EMPTY_NOTE)
    batch_size: ClassVar[int] = 64

    def __init__(self, url: str, options: LaravelOptions) -> None:
        self._options = options
        self._client = RedisClient(url, options)
        self._cache = RedisClient(url, dataclasses.replace(options, virtual_host=options.cache_db))
        self._table = table = _open_table(options)
        caches: list[Cache] = [RedisCache(self._client, self._cache), *([table.cache] if table else [])]
        self._caches = [cache for cache in caches if options.cache_store in (None, cache.name)]
        self._locks = UniqueLocks(self._caches, options)
        self._waker = Waker(self._client)
        self._keys = KeyMap(options.global_keyprefix)
        self._horizon = Horizon(self._client, self._keys, options)
        self._failures = Failures(self._client, self._keys, table, self._horizon)
        self._shared = LaravelQueues(self._client, self._waker, self._keys, self._failures, self._horizon)
        self._private = RedisStore(url, options.for_private_queues(), self._client, self._waker)

    def _home(self, queue: str) -> LaravelQueues | RedisStore:
        return self._private if self._options.priority_of(queue) is None else self._shared

    @property
    def records(self) -> Records | None:
        return self._private.records

    @property
    def browser(self) -> Browser:
        return LaravelBrowser(
            self._client, self._keys, self._private.browser, self._locks, self._failures, self._horizon
        )

    @property
    def lines(self) -> Lines:
        return LaravelLines(self._client, self._keys, self._private.lines, self._horizon)

    def paused(self, queues: Sequence[str]) -> frozenset[str]:
        return self._private.paused(queues) | paused_by_artisan(self._caches, self._options, queues)

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        return RestartSignal(self._caches, self._options, name)

    def connect(self) -> None:
        self._client.check()

    def checks(self, users: Sequence[str]) -> Checks:
        def advice(key: str, kind: str) -> str | None:
            prefix, is_queue, _ = key.partition("queues:")
            is_ours = key.startswith(f"{self._options.global_keyprefix}queues:")
            return prefix_advice(prefix) if is_queue and not is_ours else None

        roles = {"": "list", ":delayed": "zset", ":reserved": "zset"}
        queues = self._options.shared_queues()
        kinds = {f"queues:{queue}{role}": kind for queue in queues for role, kind in roles.items()}
        found = {
            **checks(self._client, kinds, advice),
            "cache": lambda: check_cache(self._caches, self._options),
        }
        if self._table:
            found["failed_jobs"] = self._table.check
        found["Horizon"] = lambda: check_horizon(self._client, self._options)
        return found

    def close(self) -> None:
        self._private.close()  # It closes the client and the waker too.
        self._cache.close()
        if self._table:
            self._table.close()

    def declare(self, queue: str) -> None:
        self._home(queue).declare(queue)

    def exists(self, queue: str) -> bool:
        return self._home(queue).exists(queue)

    def queues(self) -> list[str]:
        homes = (self._shared, self._private)
        return sorted(queue for home in homes for queue in home.queues() if self._home(queue) is home)

    def counts(self, queue: str) -> Counts:
        return self._home(queue).counts(queue)

    def purge(self, queue: str) -> int:
        return self._home(queue).purge(queue)

    def delete(self, queue: str) -> None:
        self._home(queue).delete(queue)

    def put(self, queue: str, item: Item) -> None:
        self._home(queue).put(queue, item)

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        for queue, neighbours in itertools.groupby(
            entries if self._horizon.is_on else (), lambda each: each[0]
        ):
            if self._home(queue) is self._shared:
                self._horizon.pushed(queue, (item.body for _, item in neighbours))
        writes = (self._home(queue).write_for(queue, item) for queue, item in entries)
        write_many(self._client, writes, on_stored)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        self._home(queue).put_failed(queue, item, failure)

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        for home, neighbours in itertools.groupby(queues, self._home):
            if claims := home.claim(list(neighbours), limit, fresh=fresh):
                return self._locks.examine(claims, self.release)
        return []

    def ack(self, claim: Claim) -> None:
        self._locks.free(claim)
        self._home(claim.queue).ack(claim)

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        self._home(claim.queue).release(claim, crashed=crashed)

    def fail(self, claim: Claim, failure: Failure) -> None:
        self._locks.free(claim)
        self._home(claim.queue).fail(claim, failure)

    def forward(self, claim: Claim, queue: str) -> None:
        home = self._home(claim.queue)
        if home is self._home(queue):
            home.forward(claim, queue)
        else:
            reason = f"Cannot forward to {queue!r}: Laravel's queues and Celery's own hold different formats"
            self.fail(claim, Failure(reason))

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        self._locks.free(claim, copies)
        self._home(claim.queue).replace(claim, copies)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        lost = []
        for home in (self._shared, self._private):
            if its_own := [claim for claim in claims if self._home(claim.queue) is home]:
                lost += home.renew(its_own)
        return lost

    def maintain(self, queues: Sequence[str]) -> None:
        for home in (self._shared, self._private):
            if its_own := [queue for queue in queues if self._home(queue) is home]:
                home.maintain(its_own)

    def watch(self, queue: str) -> None:
        self._home(queue).watch(queue)

    def unwatch(self, queue: str) -> None:
        self._waker.unwatch(queue)

    def fileno(self) -> int | None:
        return self._waker.fileno()

    def refresh(self) -> None:
        self._waker.refresh()

    def empty_until(self) -> Mapping[str, float]:
        return self._waker.empty_until()

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return self._waker.idle_seconds(queues)


def _open_table(options: LaravelOptions) -> "FailedTable | None":
    if not options.database_url:
        return None
    import_extra("sqlalchemy", "sql")
    from kombu_hermes.stores.laravel.failed_table import FailedTable

    return FailedTable(options.database_url, options)
