"""One connection's view of exchanges and queues."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kombu_hermes.errors import NotSupported
from kombu_hermes.options import Options
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import TRANSIENT_PREFIX
from kombu_hermes.transport.routing.bindings import Binding, Bindings, LocalRecords
from kombu_hermes.transport.routing.transient import Lifetime, TransientQueues

SWEEP_SECONDS = 10.0
_NO_RECORDS = "This transport has no place for shared bindings, so no remote control, events or rpc://"


@dataclass
class Hold:
    """This connection's use of a transient queue, which the lease thread renews."""

    lifetime: Lifetime
    count: int
    renew_at: float


class Declarations:
    """The exchanges, queues and bindings that one connection has declared or uses."""

    def __init__(self, store: Store, options: Options) -> None:
        self._store = store
        records = store.records or LocalRecords()
        self.bindings = Bindings(records)
        self.transient = TransientQueues(store, records)
        self._shared = frozenset(options.shared_queues())
        self._durable = set(self._shared)
        self._declared_lifetimes: dict[str, Lifetime] = {}
        self._exchange_types: dict[str, str] = {}
        self._sweep_at = 0.0
        self.own_bindings: set[Binding] = set()
        self.holds: dict[str, Hold] = {}
        self._exclusive: set[str] = set()

    def declare_exchange(self, exchange: str, type: str) -> None:
        if type not in ("direct", "topic", "fanout"):
            raise NotSupported(
                f"The exchange {exchange!r} has the type {type!r}: use direct, topic or fanout"
            )
        if type == "fanout" and self._store.records is None:
            raise NotSupported(_NO_RECORDS)
        self._exchange_types[exchange] = type

    def exchange_type(self, exchange: str) -> str | None:
        if exchange in self._exchange_types:
            return self._exchange_types[exchange]
        return next((binding.exchange_type for binding in self.bindings.of_exchange(exchange)), None)

    def delete_exchange(self, exchange: str) -> None:
        self._exchange_types.pop(exchange, None)
        self._unbind_all(self.bindings.of_exchange(exchange))

    def declare_queue(
        self, queue: str, durable: bool, exclusive: bool, auto_delete: bool, arguments: Mapping[str, Any]
    ) -> None:
        expires, ttl = (_seconds(arguments.get(name)) for name in ("x-expires", "x-message-ttl"))
        if queue in self._shared or not (auto_delete or exclusive or (expires and not durable)):
            self._store.declare(queue)
            self._durable.add(queue)
            return
        if self._store.records is None:
            raise NotSupported(_NO_RECORDS)
        if time.monotonic() >= self._sweep_at:  # Clients sweep too, since no worker may be running.
            self._sweep_at = time.monotonic() + SWEEP_SECONDS
            self.transient.sweep()
        lifetime = self._declared_lifetimes[queue] = Lifetime(auto_delete or exclusive, expires, ttl)
        self._durable.discard(queue)
        self.transient.touch(queue, lifetime)
        if exclusive and queue not in self._exclusive:
            self._exclusive.add(queue)
            self.hold(queue, lifetime)

    def lifetime(self, queue: str) -> Lifetime | None:
        """None for a queue that is durable, or unknown."""
        return None if queue in self._durable else self.transient.lifetime(queue)

    def locate(self, queue: str) -> tuple[str, Lifetime | None]:
        """The store's name for a queue, and its lifetime if it is transient."""
        lifetime = self._declared_lifetimes.get(queue) or self.lifetime(queue)
        return (queue if lifetime is None else TRANSIENT_PREFIX + queue), lifetime

    def is_durable(self, queue: str) -> bool:
        if queue not in self._durable and self._store.exists(queue):
            self._durable.add(queue)
        return queue in self._durable

    def delete_queue(self, queue: str) -> None:
        if self.locate(queue)[1] is None:
            self.bindings.forget(queue)
            self._store.delete(queue)
        else:
            self.holds.pop(queue, None)
            self.transient.delete(queue)
        self._forget(queue)

    def bind(self, queue: str, exchange: str, routing_key: str) -> None:
        is_transient = self.locate(queue)[1] is not None
        binding = Binding(
            exchange, routing_key, queue, self.exchange_type(exchange) or "direct", is_transient
        )
        self.bindings.add(binding)
        self.own_bindings.add(binding)

    def unbind(self, queue: str, exchange: str, routing_key: str) -> None:
        self._unbind_all(
            [each for each in self.bindings.of_queue(queue) if each[:2] == (exchange, routing_key)]
        )

    def hold(self, queue: str, lifetime: Lifetime) -> None:
        if queue not in self.holds:
            self.transient.hold(queue, lifetime)
            self.holds[queue] = Hold(lifetime, 0, time.monotonic() + lifetime.lease / 3)
        self.holds[queue].count += 1

    def leave(self, queue: str) -> None:
        if hold := self.holds.get(queue):
            hold.count -= 1
            if not hold.count:
                del self.holds[queue]
                if hold.lifetime.auto_delete:
                    self._forget(queue)
                self.transient.leave(queue, hold.lifetime)

    def close(self) -> None:
        for queue in list(self._exclusive):
            self.delete_queue(queue)

    def _unbind_all(self, bindings: list[Binding]) -> None:
        for binding in bindings:
            self.own_bindings.discard(binding)
            self.bindings.remove(binding)

    def _forget(self, queue: str) -> None:
        if queue not in self._shared:
            self._durable.discard(queue)
        self._exclusive.discard(queue)
        self._declared_lifetimes.pop(queue, None)
        self.own_bindings = {binding for binding in self.own_bindings if binding.queue != queue}


def _seconds(milliseconds: Any) -> float | None:
    return None if milliseconds is None else float(milliseconds) / 1000
