"""Runs a connection's consumers in Celery's event loop."""

import math
import time
from typing import Any

from kombu_hermes.stores.base import Store
from kombu_hermes.transport.consumer.dispatcher import Dispatcher
from kombu_hermes.transport.consumer.waiter import Waiter

#: The longest that deliveries keep the loop from its other work.
SLICE_SECONDS = 0.005
#: How long a claim waits for more acks. Otherwise each ack of a quick task would lead to a claim of one.
GATHER_SECONDS = 0.003


class LoopDriver:
    """Steps the dispatcher whenever the store, another thread or a timer has news."""

    def __init__(self, hub: Any, store: Store, dispatcher: Dispatcher, waiter: Waiter) -> None:
        self._hub = hub
        self._store = store
        self._dispatcher = dispatcher
        self._waiter = waiter
        self._store_descriptor: int | None = None
        self._alarm: Any = None
        self._alarm_at = math.inf
        self._is_open = True
        dispatcher.gather_seconds = GATHER_SECONDS
        hub.add_reader(waiter.fileno(), self._on_wake)

    def _on_wake(self) -> None:
        self._waiter.clear()
        self._deliver()

    def _deliver(self) -> None:
        until = time.monotonic() + SLICE_SECONDS
        result = self._dispatcher.step(woken=True)
        while result is not None and self._is_open:
            if time.monotonic() > until:
                self._waiter.wake()
                return
            result = self._dispatcher.step()
        if self._is_open:
            self._follow_store()
            self._set_alarm(self._dispatcher.idle_seconds())

    def _follow_store(self) -> None:
        descriptor = self._store.fileno()
        if descriptor != self._store_descriptor:
            self._remove_reader(self._store_descriptor)
            self._store_descriptor = descriptor
        if descriptor is not None:  # Every time: a new socket may have the number of a closed one.
            self._hub.add_reader(descriptor, self._deliver)

    def _set_alarm(self, seconds: float) -> None:
        if (moment := time.monotonic() + seconds) < self._alarm_at - 0.001:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_at = moment
            self._alarm = self._hub.call_later(seconds, self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        self._waiter.wake()  # The hub would swallow an error that a timer raised.

    def _remove_reader(self, descriptor: int | None) -> None:
        reader = self._hub.readers.get(descriptor)
        if reader and reader[0] in (self._deliver, self._on_wake):  # Else the number has a new owner.
            self._hub.remove(descriptor)

    def close(self) -> None:
        self._is_open = False
        if self._alarm is not None:
            self._alarm.cancel()
        self._remove_reader(self._store_descriptor)
        self._remove_reader(self._waiter.fileno())
