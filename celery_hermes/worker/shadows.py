"""Makes and takes the copies for shadow handlers, without ever making PHP's messages wait."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import kombu

from celery_hermes.shadow import SHADOW_QUEUE, WITHHELD_QUEUE
from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import SerializeError, StoreError
from kombu_hermes.message import Message
from kombu_hermes.transport.consumer.lease_thread import LeaseThread

logger = logging.getLogger("celery_hermes")

#: Beyond this backlog, Python is not keeping up.
MOST_WAITING = 1000
_TICK_SECONDS = 0.1
_WARNING_SECONDS = 10.0
_EXPIRY_SECONDS = 600.0


class ShadowCopies:
    """Stores the copies from a thread, since a write in the event loop would hold up the next forward."""

    def __init__(self, connected: Broker, on_dropped: Callable[[Message], None]) -> None:
        self._broker = Broker(connected.url, connected.given_options)
        self._on_dropped = on_dropped
        self._offered: deque[Message] = deque()
        self._errors = ErrorLog()
        self._dropped = self._warned_of = 0
        self._warn_at = self._expire_at = 0.0
        self._thread = LeaseThread(self._tick, _TICK_SECONDS, self._finish)

    def offer(self, message: Message) -> None:
        """Safe from any thread, and does no I/O."""
        if len(self._offered) < MOST_WAITING:
            self._offered.append(message)
        else:
            self._drop(message)

    def close(self) -> None:
        self._thread.stop()

    def _tick(self) -> None:
        unstored = {index: self._offered.popleft() for index in range(len(self._offered))}
        try:
            if unstored:
                self._store(unstored)
            elif time.monotonic() >= self._expire_at:
                self._expire_at = time.monotonic() + _EXPIRY_SECONDS
                deque(self._broker.store.expire_failed(WITHHELD_QUEUE), maxlen=0)
        except StoreError as error:
            self._errors.log(error)
        for message in unstored.values():
            self._drop(message)
        if self._dropped > self._warned_of and time.monotonic() >= self._warn_at:
            self._warned_of, self._warn_at = self._dropped, time.monotonic() + _WARNING_SECONDS
            logger.warning("%d shadow copies have been dropped. PHP got those messages", self._dropped)

    def _store(self, unstored: dict[int, Message]) -> None:
        counts = self._broker.store.counts(SHADOW_QUEUE)
        room = MOST_WAITING - counts.ready - counts.delayed - counts.blocked
        items = {}
        for index, message in list(unstored.items())[: max(room, 0)]:
            with contextlib.suppress(SerializeError):
                items[index] = self._broker.pack(SHADOW_QUEUE, message)
        indexes = list(items)

        def on_stored(position: int) -> None:
            del unstored[indexes[position]]

        if items:
            self._broker.store.put_many([(SHADOW_QUEUE, item) for item in items.values()], on_stored)

    def _drop(self, message: Message) -> None:
        self._dropped += 1
        self._on_dropped(message)

    def _finish(self) -> None:
        self._warn_at = 0.0
        self._tick()
        self._broker.close()


def consume_copies(consumer: Any, receive: Callable[[Any], None]) -> Any:
    """A channel of their own keeps the copies out of the worker's prefetch, and out of half of its pool."""
    copies = consumer.app.amqp.TaskConsumer(
        consumer.connection.channel(), [kombu.Queue(SHADOW_QUEUE)], on_message=receive
    )
    copies.qos(prefetch_count=max((consumer.pool.num_processes or 1) // 2, 1))
    copies.consume()
    return copies
