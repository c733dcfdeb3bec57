"""Everything that a connection needs in order to consume."""

import math
import time
from collections.abc import Callable
from typing import Any

from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.base import Store
from kombu_hermes.transport.consumer.admission import Admission
from kombu_hermes.transport.consumer.dispatcher import Dispatcher, Subscription
from kombu_hermes.transport.consumer.event_loop import SLICE_SECONDS, LoopDriver
from kombu_hermes.transport.consumer.held_claims import HeldClaims
from kombu_hermes.transport.consumer.lease_thread import LeaseThread
from kombu_hermes.transport.consumer.outage import Outage
from kombu_hermes.transport.consumer.upkeep import Upkeep
from kombu_hermes.transport.consumer.waiter import Waiter
from kombu_hermes.transport.routing.declarations import Declarations


class Consumers:
    """Runs one connection's consumers. The thread and the sockets start with the first of them."""

    def __init__(self, broker: Broker, store: Store, declarations: Declarations) -> None:
        self._broker = broker
        self._store = store
        self._declarations = declarations
        self._errors = ErrorLog()
        self._every_held: list[HeldClaims] = []
        self._waiter = Waiter()
        #: Never read, but it keeps the upkeep alive, to which the lease thread refers only weakly.
        self._upkeep: Upkeep | None = None
        self._thread: LeaseThread | None = None
        self._driver: LoopDriver | None = None
        self._is_open = True
        self._yield_at = 0.0
        self.admission = Admission(broker, store.records, declarations.transient.now)
        self.outage = Outage()
        self.dispatcher = Dispatcher(store, broker.options, self._errors, self.outage)
        self.wake: Callable[[], None] = self._waiter.wake

    @property
    def has_started(self) -> bool:
        return self._thread is not None

    def new_held_claims(self) -> HeldClaims:
        """Claims that the lease thread renews, until ``drop`` is called for them."""
        held = HeldClaims(self._store, self.wake, self._errors, self.outage)
        self._every_held.append(held)
        return held

    def drop(self, held: HeldClaims) -> None:
        self._every_held.remove(held)

    def start_lease_thread(self) -> None:
        if self._thread is None:
            self._upkeep = upkeep = Upkeep(
                self._broker, self._every_held, self._declarations, self.dispatcher, self.wake, self._errors
            )
            self._thread = LeaseThread(upkeep.tick, upkeep.tick_seconds, upkeep.store.close)

    def subscribe(self, subscription: Subscription) -> None:
        if not subscription.no_ack:
            self.dispatcher.paused |= self._store.paused([subscription.store_queue])
        self.dispatcher.add(subscription)
        self.start_lease_thread()
        self.wake()

    def attach(self, hub: Any) -> None:
        self.detach()
        self._driver = LoopDriver(hub, self._store, self.dispatcher, self._waiter.opened())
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
                self.wake()  # This call may have used up a wake-up that was meant for the event loop.

    def _deliver_one(self, timeout: float | None) -> None:
        now = time.monotonic()
        deadline = math.inf if timeout is None else now + timeout
        waiter, woken = self._waiter.opened(), False
        while self._is_open:
            if now >= self._yield_at:
                self._yield_at = now + SLICE_SECONDS * 4
                time.sleep(0)  # Behind a backlog this loop never waits, and other greenlets need a turn.
            result = self.dispatcher.step(woken=woken)
            if result:
                return
            now = time.monotonic()
            if woken and now >= deadline:
                raise TimeoutError("timed out")
            if woken and result is None:
                waiter.wait(min(deadline - now, self.dispatcher.idle_seconds()), self._store.fileno())
            woken = True
        raise StoreUnavailable("The connection is closed")

    def stop_lease_thread(self) -> None:
        if self._thread:
            self._thread.stop()

    def close(self) -> None:
        self._is_open = False
        self._waiter.close()
