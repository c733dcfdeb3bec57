"""CLIENT TRACKING: Redis reports the next change, by any client, to each key that we have read.

A claim's script reads its keys last, so no write can fall between the look and the watch. Our own changes
are not reported, which spares a second look after each message.
"""

import math
import os
import time

import redis
from redis.connection import AbstractConnection

from kombu_hermes.stores.redis.client import exchange, send
from kombu_hermes.stores.redis.endpoint import Endpoint
from kombu_hermes.stores.redis.patches import descriptor_of


class TrackingRefused(Exception):
    """The server is there, but will not report changes."""


class Tracking:
    """Two connections: the keys read on ``reader`` are reported on the other. Errors are redis-py's."""

    def __init__(self, endpoint: Endpoint, ping_interval: float) -> None:
        self._ping_interval = ping_interval or math.inf
        self._next_ping = time.monotonic() + self._ping_interval
        self._owes_pong = False
        self._opened: list[AbstractConnection] = []
        try:
            self._listener = self._open(endpoint)
            self.reader = self._open(endpoint)
            self._subscribe()
        except BaseException:
            self.close()
            raise

    def _open(self, endpoint: Endpoint) -> AbstractConnection:
        self._opened.append(endpoint.open())
        return self._opened[-1]

    def _subscribe(self) -> None:
        try:
            listener_id, _ = exchange(
                self._listener, [("CLIENT", "ID"), ("SUBSCRIBE", "__redis__:invalidate")]
            )
            exchange(self.reader, [("CLIENT", "TRACKING", "ON", "REDIRECT", listener_id, "NOLOOP")])
        except (redis.ResponseError, redis.ConnectionError) as error:  # Some proxies refuse by hanging up.
            raise TrackingRefused(str(error)) from error

    def show_presence(self, channel: bytes) -> None:
        """Raises ResponseError unless this user may both subscribe and ask who has: see presence.py."""
        exchange(self.reader, [("PUBSUB", "NUMSUB", channel)])
        exchange(self._listener, [("SUBSCRIBE", channel)])

    def duplicate_descriptor(self) -> int:
        """A descriptor, for the caller to close, that is readable while there are reports."""
        return os.dup(descriptor_of(self._listener))

    def changes(self) -> list[bytes] | None:
        """The keys reported since the last call, or None if any key may have changed. Never waits."""
        changed: list[bytes] = []
        flushed = False
        while self._listener.can_read(0):
            kind, *_, keys = self._listener.read_response()
            self._owes_pong = False
            if kind == b"message":
                flushed = flushed or not isinstance(keys, list)
                changed += keys if isinstance(keys, list) else ()
        self._check_health()
        return None if flushed else changed

    def _check_health(self) -> None:
        # A listener that a firewall has forgotten looks just like a quiet one.
        if time.monotonic() >= self._next_ping:
            if self._owes_pong:
                raise redis.ConnectionError("The connection for wake-ups has gone silent")
            send(self._listener, [("PING",)])
            self._owes_pong = True
            self._next_ping = time.monotonic() + self._ping_interval

    def close(self) -> None:
        for connection in self._opened:
            connection.disconnect()
