"""``php artisan queue:restart``: a time in Laravel's cache, which stops a worker when it changes."""

import contextlib
from collections.abc import Callable

from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.base import ShutdownSignal
from kombu_hermes.stores.redis.client import Client
from kombu_hermes.stores.shutdown import is_due, parse_stamp, stamp

RESTART_KEY = "illuminate:queue:restart"


class RestartSignal(ShutdownSignal):
    def __init__(self, cache: Client, key: str) -> None:
        self._cache = cache
        self._key = key

    def send(self) -> None:
        # SET would replace a queue whose key was given by mistake. STRLEN refuses all but a string.
        self._cache.call(b"STRLEN", self._key)
        self._cache.call(b"SET", self._key, stamp())

    def watch(self, started: float) -> Callable[[], bool]:
        first: bytes | None = None

        def should_stop() -> bool:
            nonlocal first
            value = self._cache.call(b"GET", self._key) or b""
            if first is None:
                first = value
            # The time catches a restart that came while the worker was starting, before the first look.
            return value != first or is_due(parse_stamp(value), started)

        with contextlib.suppress(StoreUnavailable):
            should_stop()
        return should_stop
