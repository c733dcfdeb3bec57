"""kombu's channel methods, each handed to the part that does the work."""

import contextlib
import functools
import os
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from amqp.exceptions import NotFound
from kombu.transport import base

from kombu_hermes.broker import Broker
from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores import removals
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import Claim, Item
from kombu_hermes.transport.batch import PublishBatch
from kombu_hermes.transport.codec.encode import Outgoing
from kombu_hermes.transport.consumer.consumers import Consumers
from kombu_hermes.transport.consumer.delivery import Delivery
from kombu_hermes.transport.consumer.dispatcher import Subscription
from kombu_hermes.transport.consumer.settlements import ACK, RELEASE, Settlement, for_reject
from kombu_hermes.transport.consumer.upkeep import TICK_SECONDS
from kombu_hermes.transport.routing.arguments import warn_of_unused
from kombu_hermes.transport.routing.declarations import Declarations
from kombu_hermes.transport.routing.router import Router, Write


class Declared:
    """AMQP's declare-ok. Every producer declares, so the backlog is counted only if it is asked for."""

    def __init__(self, queue: str, count: Callable[[], int], consumer_count: int) -> None:
        self.queue = queue
        self.consumer_count = consumer_count
        self._count = count

    @functools.cached_property
    def message_count(self) -> int:
        return self._count()

    def __iter__(self) -> Iterator[str | int]:
        return iter((self.queue, self.message_count, self.consumer_count))

    def __getitem__(self, index: int) -> str | int:
        return self.queue if index == 0 else tuple(self)[index]


class Channel(base.StdChannel):  # type: ignore[misc]
    """A kombu channel on a store."""

    def __init__(
        self, broker: Broker, store: Store, declarations: Declarations, router: Router, consumers: Consumers
    ) -> None:
        self.broker = broker
        self.closed = False
        self.no_ack_consumers: set[str] = set()
        #: What becomes of the deliveries that are unsettled when the channel closes.
        self.on_close: Settlement = RELEASE
        self._store = store
        self._declarations = declarations
        self._router = router
        self._consumers = consumers
        self._held = consumers.new_held_claims()
        self._subscriptions: dict[str, Subscription] = {}
        self._maintained: dict[str, float] = {}
        self._pid = os.getpid()

    # Exchanges and queues

    def exchange_declare(
        self, exchange: str = "", type: str = "direct", passive: bool = False, **options: Any
    ) -> None:
        if not passive:
            warn_of_unused(f"The exchange {exchange!r}", options.get("arguments"))
            self._declarations.declare_exchange(exchange, type or "direct")
        elif exchange and self._declarations.exchange_type(exchange) is None:
            raise NotFound(f"NOT_FOUND - no exchange {exchange!r}", (40, 10), "Channel.exchange_declare", 404)

    def exchange_delete(self, exchange: str, **_: Any) -> None:
        self._declarations.delete_exchange(exchange)

    def prepare_queue_arguments(self, arguments: dict[str, Any], **options: Any) -> Any:
        return base.to_rabbitmq_queue_arguments(arguments, **options)

    def queue_declare(
        self,
        queue: str = "",
        passive: bool = False,
        durable: bool = False,
        exclusive: bool = False,
        auto_delete: bool = False,
        arguments: dict[str, Any] | None = None,
        **_: Any,
    ) -> Declared:
        queue = queue or f"amq.gen-{uuid.uuid4()}"
        if not passive:
            self._declarations.declare_queue(queue, durable, exclusive, auto_delete, arguments or {})
            if exclusive:
                self._consumers.start_lease_thread()
        own = self._declarations.own_name(queue)
        if passive and not (self._declarations.lifetime(own) or self._declarations.is_durable(own)):
            raise NotFound(f"NOT_FOUND - no queue {queue!r}", (50, 10), "Channel.queue_declare", 404)
        consumers = sum(each.queue == own for each in self._consumers.dispatcher.subscriptions)
        consumers += self._declarations.namesakes(queue)
        declared = Declared(queue, functools.partial(self._ready, own), consumers)
        if passive:
            declared.message_count = self._ready(own)
        return declared

    def _ready(self, queue: str) -> int:
        return self._store.counts(self._declarations.locate(queue)[0]).ready

    def queue_bind(self, queue: str, exchange: str = "", routing_key: str = "", **_: Any) -> None:
        if exchange:
            self._declarations.bind(self._declarations.own_name(queue), exchange, routing_key or "")

    def queue_unbind(self, queue: str, exchange: str = "", routing_key: str = "", **_: Any) -> None:
        self._declarations.unbind(self._declarations.own_name(queue), exchange, routing_key or "")

    def queue_purge(self, queue: str, **_: Any) -> int:
        count = self._store.purge(self._declarations.locate(queue)[0])
        removals.note(self._store.records)
        return count

    def queue_delete(self, queue: str, if_unused: bool = False, if_empty: bool = False, **_: Any) -> None:
        consumers = [each for each in self._consumers.dispatcher.subscriptions if each.queue == queue]
        if if_unused and consumers:
            return
        if if_empty:
            counts = self._store.counts(self._declarations.locate(queue)[0])
            if counts.ready or counts.delayed or counts.blocked or counts.in_flight or counts.failed:
                return
        for each in consumers:
            each.cancel()
        is_durable = self._declarations.lifetime(queue) is None
        self._declarations.delete_queue(queue)
        if is_durable:
            removals.note(self._store.records)

    def after_reply_message_received(self, queue: str) -> None:
        if self._declarations.locate(queue)[1] is not None:
            self.queue_delete(queue)

    # Publishing

    def prepare_message(
        self,
        body: bytes | str,
        priority: int | None = None,
        content_type: str | None = None,
        content_encoding: str | None = None,
        headers: dict[str, Any] | None = None,
        properties: dict[str, Any] | None = None,
    ) -> Outgoing:
        return Outgoing(body, content_type, content_encoding, headers or {}, properties or {}, priority)

    def basic_publish(self, message: Outgoing, exchange: str = "", routing_key: str = "", **_: Any) -> None:
        for write in self._router.writes_for(message, exchange, routing_key or ""):
            if isinstance(write, tuple):
                self._store.put(*write)
            else:
                write()

    def create_publish_batch(self, max_size: int) -> PublishBatch[tuple[str, Item]]:
        def writes_for(message: Outgoing, exchange: str, key: str, options: object) -> list[Write]:
            return self._router.writes_for(message, exchange, key)

        return PublishBatch(self, max_size, writes_for, self._store.put_many)

    # Consuming

    def basic_qos(
        self, prefetch_size: int = 0, prefetch_count: int = 0, a_global: bool = False, **_: Any
    ) -> None:
        self._held.prefetch = prefetch_count
        self._consumers.wake()

    def basic_consume(
        self,
        queue: str,
        no_ack: bool,
        callback: Callable[[Delivery], object],
        consumer_tag: str,
        **options: Any,
    ) -> str:
        self._check_open()
        warn_of_unused(f"The consumer of {queue!r}", options.get("arguments"))
        queue = self._declarations.own_name(queue)
        self._declarations.return_to(queue)
        if self._consumers.admission.serves_worker and not no_ack and self._declarations.lifetime(queue):
            self._declarations.keep_for_tasks(queue)
        store_queue, lifetime = self._declarations.locate(queue)
        if lifetime:
            self._declarations.hold(queue, lifetime)
        if no_ack:
            self.no_ack_consumers.add(consumer_tag)
            callback = self._consumers.admission.guard(callback, passing=StoreUnavailable)
        admit = functools.partial(self._admit, queue, consumer_tag, bool(no_ack))
        cancel = functools.partial(self.basic_cancel, consumer_tag)
        subscription = Subscription(self._held, queue, store_queue, bool(no_ack), admit, callback, cancel)
        self._subscriptions[consumer_tag] = subscription
        self._consumers.subscribe(subscription)
        return consumer_tag

    def basic_cancel(self, consumer_tag: str, **_: Any) -> None:
        subscription = self._subscriptions.pop(consumer_tag, None)
        if subscription and not self._is_inherited():
            self.no_ack_consumers.discard(consumer_tag)
            self._consumers.dispatcher.remove(subscription)
            if subscription.store_queue != subscription.queue and not self._consumers.outage.is_on:
                self._declarations.leave(subscription.queue)

    def basic_get(self, queue: str, no_ack: bool = False, **_: Any) -> Delivery | None:
        self._check_open()
        queue = self._declarations.own_name(queue)
        store_queue, lifetime = self._declarations.locate(queue)
        # The lease thread maintains only the queues that have a consumer.
        if time.monotonic() >= self._maintained.get(queue, 0):
            self._maintained = {name: at for name, at in self._maintained.items() if at > time.monotonic()}
            self._maintained[queue] = time.monotonic() + TICK_SECONDS
            self._store.maintain([store_queue])
            if lifetime:
                self._declarations.transient.touch(queue, lifetime)
        while claims := self._store.claim([store_queue], 1, fresh=True):
            self._held.claims.update(claims)
            try:
                delivery = self._admit(queue, None, True, claims[0])
            except StoreError:
                self._held.settle(claims[0], RELEASE)
                raise
            if delivery is not None:
                if no_ack:
                    self.basic_ack(delivery.delivery_tag)
                else:
                    self._consumers.start_lease_thread()
                return delivery
        return None

    def _admit(self, queue: str, consumer_tag: str | None, no_ack: bool, claim: Claim) -> Delivery | None:
        info = {"consumer_tag": consumer_tag}
        admitted = self._consumers.admission.admit(claim, self, queue, info, no_ack=no_ack)
        if isinstance(admitted, Delivery):
            admitted.delivery_tag = self._held.tag(claim)
            return admitted
        self._held.settle(claim, admitted)
        return None

    def message_to_python(self, delivery: Delivery) -> Delivery:
        return delivery

    # Settling

    def settle(self, delivery_tag: int, settlement: Settlement) -> None:
        self._held.settle_tag(delivery_tag, settlement)

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        if multiple:
            for tag in [tag for tag in list(self._held.delivered) if tag < delivery_tag]:
                self._held.settle_tag(tag, ACK)
        self._held.settle_tag(delivery_tag, ACK)

    def basic_reject(self, delivery_tag: int, requeue: bool = False) -> None:
        self._held.settle_tag(delivery_tag, for_reject(requeue))

    def basic_recover(self, requeue: bool = False) -> None:
        self._held.settle_delivered(RELEASE)

    def close(self) -> None:
        """Give back what is unsettled. What the store refuses now returns when its lease ends."""
        if self.closed or self._is_inherited():
            return
        self.closed = True
        self._held.retry_refused(self._store)
        for tag in list(self._subscriptions):
            with contextlib.suppress(StoreError):
                self.basic_cancel(tag)
        self._held.settle_delivered(self.on_close)
        self._consumers.drop(self._held)

    def _is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def _check_open(self) -> None:
        if self.closed or self._is_inherited():
            raise StoreUnavailable("This channel is closed, or belongs to the parent process")
