"""Settles the messages that a connection to RabbitMQ has received."""

import contextlib
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import amqp

from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import Claim, Copy, Item
from kombu_hermes.transport.consumer.settlements import ACK, Settlement

RETRY_SECONDS = 1.0


@dataclass(frozen=True)
class Postpone:
    """Move a message that came early to the delay queues."""

    due: float

    def apply(self, store: Store, claim: Claim) -> None:
        store.replace(claim, [Copy(Item(claim.body, self.due, self.due, lane=claim.handle.lane))])


class Settler:
    """Moves messages through the store's connection, since a confirm awaited on kombu's takes in deliveries.

    A move that RabbitMQ refuses is tried again, and its message stays unacked meanwhile. A requeue would
    bring it straight back, and a quorum queue drops a message after a few requeues.
    """

    def __init__(self, store: AmqpStore) -> None:
        self._store = store
        self._errors = ErrorLog()
        self._from_other_threads: deque[tuple[Claim, Settlement]] = deque()
        self._refused: deque[tuple[Claim, Settlement]] = deque()
        self._retry_at = 0.0
        self._hub: Any = None
        self._loop_thread: int | None = None

    def attach(self, hub: Any) -> None:
        """From now on only the event loop's thread writes to the connection, which has no lock."""
        self._hub, self._loop_thread = hub, threading.get_ident()

    def settle(self, claim: Claim, settlement: Settlement) -> None:
        if self._hub is None or threading.get_ident() == self._loop_thread:
            self._apply(claim, settlement)
        else:
            self._from_other_threads.append((claim, settlement))
            self._hub.call_soon(self._take_over)

    def retry_if_due(self) -> None:
        if self._refused and time.monotonic() >= self._retry_at:
            self._retry()

    def flush(self) -> None:
        self._take_over()
        self._retry()

    def _take_over(self) -> None:
        while self._from_other_threads:
            self._apply(*self._from_other_threads.popleft())

    def _retry(self) -> None:
        """Stops at the first refusal, which then goes last, so that a dead server costs one timeout."""
        self._retry_at = 0.0
        while self._refused and self._apply(*self._refused.popleft()):
            pass

    def _apply(self, claim: Claim, settlement: Settlement) -> bool:
        try:
            with contextlib.suppress(amqp.ConnectionError, OSError):  # RabbitMQ takes the message back.
                if settlement == ACK:  # This alone needs no second connection.
                    claim.handle.inbox.ack(claim.handle)
                else:
                    settlement.apply(self._store, claim)
        except StoreError as error:
            self._errors.log(error)
            self._refused.append((claim, settlement))
            if time.monotonic() >= self._retry_at:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                if self._hub is not None:
                    self._hub.call_later(RETRY_SECONDS, self._retry)
            return False
        return True
