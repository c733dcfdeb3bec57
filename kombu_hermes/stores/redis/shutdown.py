"""Hermes's shutdown signal in a Redis key."""

from collections.abc import Callable

from kombu_hermes.stores.base import ShutdownSignal
from kombu_hermes.stores.redis.client import RedisClient
from kombu_hermes.stores.redis.keys import shutdown_key
from kombu_hermes.stores.shutdown import is_due, parse_stamp, stamp


class KeySignal(ShutdownSignal):
    """The signal in a key."""

    def __init__(self, client: RedisClient, name: str | None) -> None:
        self._client = client
        self._key = shutdown_key(client.options, name)

    def send(self) -> None:
        # SET would replace a queue whose name was given by mistake. STRLEN refuses all but a string.
        self._client.call(b"STRLEN", self._key)
        self._client.call(b"SET", self._key, stamp())

    def watch(self, started: float) -> Callable[[], bool]:
        return lambda: is_due(parse_stamp(self._client.call(b"GET", self._key) or b""), started)
