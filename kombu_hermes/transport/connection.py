"""What kombu calls a connection: one store, and the channels on it."""

import atexit
import contextlib
import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any

from kombu_hermes.broker import Broker
from kombu_hermes.errors import StoreError
from kombu_hermes.transport.channel import Channel
from kombu_hermes.transport.consumer.consumers import Consumers
from kombu_hermes.transport.consumer.settlements import Release
from kombu_hermes.transport.routing.declarations import Declarations
from kombu_hermes.transport.routing.router import Router

_channel_ids = itertools.count(1)
_connections: "weakref.WeakSet[StoreConnection]" = weakref.WeakSet()


class StoreConnection:
    """Opens a store, and composes the parts that its channels share."""

    def __init__(self, client: Any, broker: Broker) -> None:
        self.client = client
        self.broker = broker
        self.store = broker.open_store()
        self.store.connect()
        self.declarations = Declarations(broker, self.store)
        self.consumers = Consumers(broker, self.store, self.declarations)
        self._router = Router(broker, self.store, self.declarations)
        self._channels: list[Channel] = []
        self._pid = os.getpid()
        self._is_open = True
        _connections.add(self)

    @property
    def connected(self) -> bool:
        """False in a forked child too: the claims are still the parent's, and the child must leave them."""
        return self._is_open and self._pid == os.getpid()

    def open_channel(self) -> Channel:
        channel = Channel(self.broker, self.store, self.declarations, self._router, self.consumers)
        channel.connection, channel.channel_id = self, next(_channel_ids)  # kombu reads these two.
        self._channels = [*(each for each in self._channels if not each.closed), channel]
        return channel

    def serve_worker(self, allowance: Callable[[], int] | None) -> None:
        """Outlast errors, and deliver what must not run too. ``allowance`` bounds deliveries further."""
        self.consumers.admission.serves_worker = True
        self.consumers.dispatcher.outlasts_errors = True
        self.consumers.dispatcher.allowance = allowance

    def count_close_as_crash(self) -> None:
        """What is still unsettled when the channels close then counts towards ``max_deliveries``."""
        for channel in self._channels:
            channel.on_close = Release(crashed=True)

    def close(self) -> None:
        if self.connected:
            self.consumers.detach()
            for channel in self._channels:
                channel.close()
            with contextlib.suppress(StoreError):  # Exclusive queues then go when their leases end.
                if not self.consumers.outage.is_on:
                    self.declarations.close()
            self.consumers.stop_lease_thread()
        if self._is_open:
            self._is_open = False
            self.store.close()
            self.broker.close()
            self.consumers.close()


@atexit.register
def _close_at_exit() -> None:
    """A script that never closes its connection still returns its claims, and deletes its reply queue."""
    for connection in list(_connections):
        if connection.consumers.has_started:
            connection.close()
