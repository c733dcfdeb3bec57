"""Routes a publish to its queues."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable

from kombu_hermes.broker import Broker
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Failure, Item
from kombu_hermes.transport.codec.encode import Outgoing, choose_queue, pack
from kombu_hermes.transport.routing import revokes
from kombu_hermes.transport.routing.bindings import Binding, Bindings
from kombu_hermes.transport.routing.declarations import Declarations
from kombu_hermes.transport.routing.transient import Lifetime

logger = logging.getLogger("kombu_hermes")

#: The property that holds the time, on the store's clock, after which a message is dropped.
DEADLINE = "hermes_deadline"
#: Its failed messages are the tasks that no binding matched.
UNROUTABLE = "unroutable"
#: How long another process's new binding on a direct exchange may go unseen.
_ROUTE_SECONDS = 0.05

#: The arguments of ``Store.put``, or a function that stores something in another way.
Write = tuple[str, Item] | Callable[[], None]


class Router:
    """Turns a publish into a write for each queue that its exchange and routing key lead to."""

    def __init__(self, broker: Broker, store: Store, declarations: Declarations) -> None:
        self._broker = broker
        self._store = store
        self._declarations = declarations
        self._routes: dict[tuple[str, str], list[Binding]] = {}
        self._routes_until = 0.0
        self._routes_generation = 0

    def writes_for(self, outgoing: Outgoing, exchange: str, routing_key: str) -> list[Write]:
        """Route and encode a publish. Nothing of it is stored yet, so a batch can still discard it."""
        if not exchange:
            return [self._write(routing_key, self._lifetime_by_name(routing_key, outgoing), outgoing, "", "")]
        writes: list[Write] = []
        if revokes.is_for_workers(exchange) and (records := self._store.records):
            writes.append(functools.partial(revokes.note, records, outgoing))
        bindings = self._route(exchange, routing_key)
        if not bindings and outgoing.is_task:
            bindings = self._route_anew(exchange, routing_key)
            may_go_unheard = self._declarations.exchange_type(exchange) == "fanout"
            if not bindings and not may_go_unheard:
                writes.append(self._keep_unroutable(outgoing, exchange, routing_key))
        for binding in bindings:
            lifetime = self._declarations.transient.lifetime(binding.queue) if binding.transient else None
            if binding.transient and lifetime is None:
                self._declarations.bindings.remove(binding)
            else:
                writes.append(self._write(binding.queue, lifetime, outgoing, exchange, routing_key))
        return writes

    def _lifetime_by_name(self, queue: str, outgoing: Outgoing) -> Lifetime | None:
        declarations = self._declarations
        if (lifetime := declarations.lifetime(queue)) or outgoing.is_task or self._store.records is None:
            return lifetime
        is_reply = "correlation_id" in outgoing.properties or outgoing.properties.get("delivery_mode") == 1
        if not is_reply or declarations.is_durable(queue):
            return None
        # An rpc:// reply whose client has gone must not leave a queue behind for ever.
        lifetime = Lifetime(auto_delete=True)
        declarations.transient.touch(queue, lifetime)
        return lifetime

    def _route(self, exchange: str, routing_key: str) -> list[Binding]:
        now = time.monotonic()
        if now > self._routes_until or self._routes_generation != Bindings.generation:
            self._routes = {}
            self._routes_until, self._routes_generation = now + _ROUTE_SECONDS, Bindings.generation
        if route := self._routes.get((exchange, routing_key)):
            return route
        bindings = self._declarations.bindings.of_exchange(exchange)
        route = list({each.queue: each for each in bindings if each.matches(routing_key)}.values())
        if all(each.exchange_type == "direct" and not each.transient for each in route):
            self._routes[exchange, routing_key] = route
        return route

    def _route_anew(self, exchange: str, routing_key: str) -> list[Binding]:
        """Restore this connection's bindings. kombu declares only once, and the store may have been wiped."""
        for binding in list(self._declarations.own_bindings):
            if binding.exchange == exchange and not binding.transient:
                self._declarations.bindings.add(binding)
        return self._route(exchange, routing_key)

    def _keep_unroutable(self, outgoing: Outgoing, exchange: str, routing_key: str) -> Write:
        """AMQP drops it. Raising would break programs that run on AMQP, and dropping would lose a task."""
        reason = f"No queue is bound to the exchange {exchange!r} with the key {routing_key!r}"
        item, id = pack(self._broker, UNROUTABLE, outgoing), outgoing.headers["id"]

        def keep() -> None:
            self._store.declare(UNROUTABLE)
            self._store.put_failed(UNROUTABLE, item, Failure(reason))
            text = "%s: the task %.200r goes to the failed messages of the queue %r"
            logger.warning(text, reason, id, UNROUTABLE)

        return keep

    def _write(
        self, queue: str, lifetime: Lifetime | None, outgoing: Outgoing, exchange: str, key: str
    ) -> Write:
        if lifetime is not None and outgoing.is_call and self._declarations.keep_for_tasks(queue):
            lifetime = None
        if lifetime is not None or "expiration" in outgoing.properties:
            outgoing = self._with_deadline(outgoing, lifetime.message_ttl if lifetime else None)
        if lifetime is None:
            queue = choose_queue(self._broker.options, queue, outgoing.priority)
            return queue, pack(self._broker, queue, outgoing, exchange, key)
        item = pack(self._broker, TRANSIENT_PREFIX + queue, outgoing, exchange, key)
        return functools.partial(self._declarations.transient.put, queue, item)

    def _with_deadline(self, outgoing: Outgoing, seconds: float | None) -> Outgoing:
        expiration = outgoing.properties.get("expiration")
        # An expired task must reach a worker, which records it as revoked.
        if expiration is not None and not outgoing.is_task:
            own = float(expiration) / 1000
            seconds = own if seconds is None else min(seconds, own)
        if seconds is None:
            return outgoing
        deadline = self._declarations.transient.now() + seconds
        return dataclasses.replace(outgoing, properties=outgoing.properties | {DEADLINE: deadline})
