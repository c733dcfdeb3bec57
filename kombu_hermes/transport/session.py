"""What kombu calls a connection: one store, and the channels and consumers on it."""

import atexit
import contextlib
import math
import os
import time
import weakref
from typing import TYPE_CHECKING, Any

from kombu_hermes.broker import PAUSED, Broker
from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.transport.complaints import Complaints
from kombu_hermes.transport.dispatcher import Dispatcher, Subscription
from kombu_hermes.transport.event_loop import SLICE_SECONDS, LoopDriver
from kombu_hermes.transport.keeper import Keeper
from kombu_hermes.transport.publisher import Publisher
from kombu_hermes.transport.topology import Topology
from kombu_hermes.transport.waiter import Waiter

if TYPE_CHECKING:
    from kombu_hermes.transport.channel import Channel

_consuming: "weakref.WeakSet[Session]" = weakref.WeakSet()


class Session:
    """A producer's session has no thread and no watcher: both start with the first consumer."""

    def __init__(self, client: Any, broker: Broker) -> None:
        self.client = client
        self.broker = broker
        self.store = broker.open_store()
        self.store.connect()
        self.complaints = Complaints()
        self.topology = Topology(self.store, broker.options)
        self.publisher = Publisher(broker, self.store, self.topology)
        self.dispatcher = Dispatcher(self.store, broker.options, self.complaints)
        self.channels: list[Channel] = []
        self._pid = os.getpid()
        self._is_open = True
        self._waiter: Waiter | None = None
        self._keeper: Keeper | None = None
        self._driver: LoopDriver | None = None
        self._yield_at = 0.0

    @property
    def is_inherited(self) -> bool:
        """After a fork the claims are still the parent's, and the child must leave them be."""
        return self._pid != os.getpid()

    @property
    def connected(self) -> bool:
        return self._is_open and not self.is_inherited

    def wake(self) -> None:
        if self._waiter:
            self._waiter.wake()

    def start_keeper(self) -> None:
        if self._keeper is None:
            self._keeper = Keeper(self, self.broker)
            _consuming.add(self)

    def subscribe(self, subscription: Subscription) -> None:
        if records := self.store.records:
            self.set_paused(frozenset(records.all(PAUSED)))
        self.dispatcher.add(subscription)
        self.start_keeper()
        self.wake()

    def set_paused(self, queues: frozenset[str]) -> None:
        if queues != self.dispatcher.paused:
            self.dispatcher.paused = queues
            self.wake()

    def attach(self, hub: Any) -> None:
        self.detach()
        self._driver = LoopDriver(hub, self.store, self.dispatcher, self._own_waiter())
        self.wake()

    def detach(self) -> None:
        if self._driver:
            self._driver.close()
            self._driver = None

    def drain_events(self, timeout: float | None = None) -> None:
        """Deliver one message, or raise ``socket.timeout``."""
        try:
            self._deliver_one(timeout)
        finally:
            if self._driver:
                self.wake()  # We may have taken the wake-up that was meant for the event loop.

    def _deliver_one(self, timeout: float | None) -> None:
        now = time.monotonic()
        deadline = math.inf if timeout is None else now + timeout
        waiter, woken = self._own_waiter(), False
        while self._is_open:
            if now >= self._yield_at:
                self._yield_at = now + SLICE_SECONDS * 4
                time.sleep(0)  # A backlog never waits, and other greenlets need their turn.
            result = self.dispatcher.step(woken=woken)
            if result:
                return
            now = time.monotonic()
            if woken and now >= deadline:
                raise TimeoutError("timed out")
            if woken and result is None:
                waiter.wait(min(deadline - now, self.dispatcher.idle_seconds()), self.store.fileno())
            woken = True
        raise StoreUnavailable("The connection is closed")

    def _own_waiter(self) -> Waiter:
        if self._waiter is None:
            self._waiter = Waiter()
        return self._waiter

    def close(self) -> None:
        if self.connected:
            self.detach()
            for channel in list(self.channels):
                channel.close()
            with contextlib.suppress(StoreError):  # Then its lease ends it.
                self.topology.close()
            if self._keeper:
                self._keeper.stop()
        if self._is_open:
            self._is_open = False
            self.store.close()
            if self._waiter:
                self._waiter.close()


@atexit.register
def _close_at_exit() -> None:
    """A script that never closes its connection still returns its claims, and deletes its reply queue."""
    for session in list(_consuming):
        session.close()
