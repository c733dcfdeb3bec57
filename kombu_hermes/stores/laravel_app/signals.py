"""``queue:restart`` and ``queue:pause``, which artisan leaves in the application's cache."""

import contextlib
from collections.abc import Callable, Sequence

from kombu_hermes.errors import NotSupported, StoreUnavailable
from kombu_hermes.stores.base import ShutdownSignal
from kombu_hermes.stores.laravel_app.cache import Cache
from kombu_hermes.stores.laravel_app.options import AppOptions
from kombu_hermes.stores.shutdown import is_due, parse_stamp, stamp

RESTART_KEY = "illuminate:queue:restart"
_ALL_PAUSED = "illuminate:queues:paused"
_FALSE = (None, b"b:0;", b"N;", b"0")


def paused_by_artisan(caches: Sequence[Cache], options: AppOptions, queues: Sequence[str]) -> frozenset[str]:
    shared = [queue for queue in queues if options.priority_of(queue) is not None]
    if options.cache_prefix is None or not shared:
        return frozenset()
    names = [_ALL_PAUSED, *(f"illuminate:queue:paused:{options.queue_connection}:{each}" for each in shared)]
    paused: set[str] = set()
    for cache in caches:
        everything, *each = (
            value not in _FALSE for value in cache.get([options.cache_prefix + n for n in names])
        )
        paused.update(queue for queue, is_paused in zip(shared, each, strict=True) if everything or is_paused)
    return frozenset(paused)


class RestartSignal(ShutdownSignal):
    """A time in the cache, which stops a worker when it changes."""

    def __init__(self, caches: Sequence[Cache], options: AppOptions, name: str | None) -> None:
        if name is None and options.cache_prefix is None:
            raise NotSupported(
                "queue:restart writes to Laravel's cache. Set the option 'cache_prefix' to what "
                "Cache::getPrefix() returns, and 'cache_db' if it is in Redis but not in database 1"
            )
        self._caches = caches
        self._key = (options.cache_prefix or "") + (name or RESTART_KEY)

    def send(self) -> None:
        caches = [cache for cache in self._caches if cache.is_there()]
        if not caches:
            raise NotSupported("The database has no cache table. If the cache is in Redis, set 'redis_url'")
        for cache in caches:
            cache.set_number(self._key, stamp())

    def watch(self, started: float) -> Callable[[], bool]:
        first: list[bytes] | None = None

        def should_stop() -> bool:
            nonlocal first
            values = [cache.get([self._key])[0] or b"" for cache in self._caches]
            if first is None:
                first = values
            # The time catches a restart that came while the worker was starting, before the first look.
            return values != first or any(is_due(parse_stamp(value), started) for value in values)

        with contextlib.suppress(StoreUnavailable):
            should_stop()
        return should_stop
