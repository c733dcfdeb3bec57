"""One connection's view of exchanges and queues."""

import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kombu_hermes.broker import Broker
from kombu_hermes.errors import NotSupported, SerializeError
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import TRANSIENT_PREFIX, State
from kombu_hermes.transport.routing import mailboxes
from kombu_hermes.transport.routing.arguments import warn_of_unused
from kombu_hermes.transport.routing.bindings import Binding, Bindings, LocalRecords
from kombu_hermes.transport.routing.transient import Lifetime, TransientQueues

SWEEP_SECONDS = 10.0
_MOST_LEFT = 256
_TRANSIENT_ARGUMENTS = {"x-expires", "x-message-ttl"}
#: Nobody comes back for a queue with a random name, such as that of an rpc:// client.
_ONE_CLIENTS_NAME = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_NO_RECORDS = "This transport has no place for shared bindings, so no remote control, events or rpc://"


@dataclass
class Hold:
    """This connection's use of a transient queue, which the lease thread renews."""

    lifetime: Lifetime
    count: int
    renew_at: float


class Declarations:
    """The exchanges, queues and bindings that one connection has declared or uses."""

    def __init__(self, broker: Broker, store: Store) -> None:
        self._broker = broker
        self._store = store
        records = store.records or LocalRecords()
        self.bindings = Bindings(records)
        self.transient = TransientQueues(store, records)
        self._shared = frozenset(broker.options.shared_queues())
        self._durable = set(self._shared)
        self._declared_lifetimes: dict[str, Lifetime] = {}
        self._exchange_types: dict[str, str] = {}
        self._sweep_at = 0.0
        self.own_bindings: set[Binding] = set()
        self.holds: dict[str, Hold] = {}
        self._exclusive: set[str] = set()
        #: The auto-delete queues whose consumer has cancelled. kombu consumes again without declaring.
        self._left: dict[str, tuple[Lifetime, list[Binding]]] = {}
        self._mailbox_suffix = ""

    def own_name(self, queue: str) -> str:
        """The name under which this connection knows one of kombu's queues."""
        if not mailboxes.is_mailbox(queue):
            return queue
        self._mailbox_suffix = self._mailbox_suffix or mailboxes.new_suffix()
        return queue + self._mailbox_suffix

    def namesakes(self, queue: str) -> int:
        """How many other workers have a mailbox of this name. kombu warns if there are any."""
        if not mailboxes.is_mailbox(queue):
            return 0
        return mailboxes.count_namesakes(queue, set(self.transient.names()) - {self.own_name(queue)})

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
        # Control commands and their replies are of no use once their reader has gone.
        durable = durable and not queue.endswith(".pidbox")
        if mailboxes.is_mailbox(queue):
            queue, auto_delete = self.own_name(queue), True
        is_transient = bool(auto_delete or exclusive or (expires and not durable))
        if is_transient and self._store.records is None and not durable:
            raise NotSupported(_NO_RECORDS)
        # A queue that has held tasks stays durable: see ``keep_for_tasks``.
        is_transient = is_transient and self._store.records is not None and not self._was_kept(queue)
        used = {"x-max-priority"} if self._store.capabilities.has_lanes else set()
        warn_of_unused(
            f"The queue {queue!r}", arguments, used | _TRANSIENT_ARGUMENTS if is_transient else used
        )
        if not is_transient:
            self._store.declare(queue)
            self._durable.add(queue)
            return
        if time.monotonic() >= self._sweep_at:  # Clients sweep too, since no worker may be running.
            self._sweep_at = time.monotonic() + SWEEP_SECONDS
            self.transient.sweep()
        keeps_messages = durable and not (exclusive or expires or ttl or _ONE_CLIENTS_NAME.search(queue))
        lifetime = Lifetime(auto_delete or exclusive, expires, ttl, keeps_messages)
        self._declared_lifetimes[queue] = lifetime
        self.transient.touch(queue, lifetime)
        if exclusive and queue not in self._exclusive:
            self._exclusive.add(queue)
            self.hold(queue, lifetime)

    def _was_kept(self, queue: str) -> bool:
        return queue in self._durable or (self.transient.lifetime(queue) is None and self.is_durable(queue))

    def keep_for_tasks(self, queue: str) -> bool:
        """Make a transient queue durable, since a task must outlive its worker. False if it stays as it is.

        A broadcast's queue stays transient, and so does one that another program is consuming as such.
        """
        bindings = self.bindings.of_queue(queue)
        if any(each.exchange_type == "fanout" for each in bindings) or self.transient.has_other_users(queue):
            return False
        self._store.declare(queue)
        for state in (State.DELAYED, State.READY):
            for stored in self._broker.browser.scan(TRANSIENT_PREFIX + queue, state):
                with contextlib.suppress(SerializeError):
                    envelope = self._broker.unpack(stored)
                    item = self._broker.pack(queue, envelope.message, envelope.extension)
                    item.lane, item.portable = stored.lane, False
                    self._store.put(queue, item)
        self.holds.pop(queue, None)
        self.transient.delete(queue)
        self._forget(queue)
        self._durable.add(queue)
        for each in bindings:
            self._add(each._replace(transient=False))
        return True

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
        self._add(binding)

    def _add(self, binding: Binding) -> None:
        self.bindings.add(binding)
        self.own_bindings.add(binding)

    def unbind(self, queue: str, exchange: str, routing_key: str) -> None:
        self._unbind_all(
            [each for each in self.bindings.of_queue(queue) if each[:2] == (exchange, routing_key)]
        )

    def return_to(self, queue: str) -> None:
        """Declare an auto-delete queue again, if this connection's consumer of it had cancelled."""
        if queue in self._left and queue not in self._declared_lifetimes:
            self._declared_lifetimes[queue], bindings = self._left.pop(queue)
            self.transient.touch(queue, self._declared_lifetimes[queue])
            for each in bindings:
                self._add(each)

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
                    bindings = [each for each in self.own_bindings if each.queue == queue]
                    self._forget(queue)
                    self._left = dict([*self._left.items(), (queue, (hold.lifetime, bindings))][-_MOST_LEFT:])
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
        self._left.pop(queue, None)
        self._declared_lifetimes.pop(queue, None)
        self.own_bindings = {binding for binding in self.own_bindings if binding.queue != queue}


def _seconds(milliseconds: Any) -> float | None:
    return None if milliseconds is None else float(milliseconds) / 1000
