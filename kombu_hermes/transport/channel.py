"""kombu's channel methods, each handed to the part that does the work."""

import contextlib
import functools
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from amqp.exceptions import NotFound
from kombu.transport import base

from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores.values import Failure
from kombu_hermes.transport.delivery import Delivery
from kombu_hermes.transport.dispatcher import Subscription
from kombu_hermes.transport.holdings import Holdings, ack, fail, release
from kombu_hermes.transport.keeper import TICK_SECONDS
from kombu_hermes.transport.packing import Outgoing
from kombu_hermes.transport.reception import receive
from kombu_hermes.transport.session import Session


class Declared:
    """AMQP's declare-ok. Every producer declares, so a backlog is counted only for one who asks."""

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
    def __init__(self, session: Session, channel_id: int) -> None:
        self.connection = session
        self.channel_id = channel_id
        self.closed = False
        self.holdings = Holdings(session.store, session.wake, session.complaints)
        self.no_ack_consumers: set[str] = set()
        self._topology = session.topology
        self._subscriptions: dict[str, Subscription] = {}
        self._maintained: dict[str, float] = {}
        session.channels.append(self)

    # Exchanges and queues

    def exchange_declare(
        self, exchange: str = "", type: str = "direct", passive: bool = False, **_: Any
    ) -> None:
        if not passive:
            self._topology.declare_exchange(exchange, type or "direct")
        elif exchange and self._topology.exchange_type(exchange) is None:
            raise NotFound(f"NOT_FOUND - no exchange {exchange!r}", (40, 10), "Channel.exchange_declare", 404)

    def exchange_delete(self, exchange: str, **_: Any) -> None:
        self._topology.delete_exchange(exchange)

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
            self._topology.declare_queue(queue, durable, exclusive, auto_delete, arguments or {})
            if exclusive:
                self.connection.start_keeper()
        elif not (self._topology.terms(queue) or self._topology.is_durable(queue)):
            raise NotFound(f"NOT_FOUND - no queue {queue!r}", (50, 10), "Channel.queue_declare", 404)
        consumers = sum(each.queue == queue for each in self.connection.dispatcher.subscriptions)
        declared = Declared(queue, functools.partial(self._ready, queue), consumers)
        if passive:
            declared.message_count = self._ready(queue)
        return declared

    def _ready(self, queue: str) -> int:
        return self.connection.store.counts(self._topology.locate(queue)[0]).ready

    def queue_bind(self, queue: str, exchange: str = "", routing_key: str = "", **_: Any) -> None:
        if exchange:
            self._topology.bind(queue, exchange, routing_key or "")

    def queue_unbind(self, queue: str, exchange: str = "", routing_key: str = "", **_: Any) -> None:
        self._topology.unbind(queue, exchange, routing_key or "")

    def queue_purge(self, queue: str, **_: Any) -> int:
        return self.connection.store.purge(self._topology.locate(queue)[0])

    def queue_delete(self, queue: str, if_unused: bool = False, if_empty: bool = False, **_: Any) -> None:
        consumers = [each for each in self.connection.dispatcher.subscriptions if each.queue == queue]
        if if_unused and consumers:
            return
        if if_empty:
            counts = self.connection.store.counts(self._topology.locate(queue)[0])
            if counts.ready or counts.delayed or counts.in_flight or counts.failed:
                return
        for each in consumers:
            each.channel.basic_cancel(each.tag)
        self._topology.delete_queue(queue)

    def after_reply_message_received(self, queue: str) -> None:
        if self._topology.locate(queue)[1] is not None:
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
        self.connection.publisher.publish(message, exchange, routing_key or "")

    # Consuming

    def basic_qos(
        self, prefetch_size: int = 0, prefetch_count: int = 0, a_global: bool = False, **_: Any
    ) -> None:
        self.holdings.prefetch = prefetch_count
        self.connection.wake()

    def basic_consume(
        self, queue: str, no_ack: bool, callback: Callable[[Delivery], object], consumer_tag: str, **_: Any
    ) -> str:
        self._check_open()
        store_queue, terms = self._topology.locate(queue)
        if terms:
            self._topology.hold(queue, terms)
        subscription = Subscription(self, consumer_tag, queue, store_queue, bool(no_ack), callback)
        self._subscriptions[consumer_tag] = subscription
        if no_ack:
            self.no_ack_consumers.add(consumer_tag)
        self.connection.subscribe(subscription)
        return consumer_tag

    def basic_cancel(self, consumer_tag: str, **_: Any) -> None:
        subscription = self._subscriptions.pop(consumer_tag, None)
        if subscription and not self.connection.is_inherited:
            self.no_ack_consumers.discard(consumer_tag)
            self.connection.dispatcher.remove(subscription)
            if subscription.store_queue != subscription.queue:
                self._topology.leave(subscription.queue)

    def basic_get(self, queue: str, no_ack: bool = False, **_: Any) -> Delivery | None:
        self._check_open()
        store = self.connection.store
        store_queue, terms = self._topology.locate(queue)
        if time.monotonic() >= self._maintained.get(queue, 0):  # The keeper tends only consumed queues.
            self._maintained = {name: at for name, at in self._maintained.items() if at > time.monotonic()}
            self._maintained[queue] = time.monotonic() + TICK_SECONDS
            store.maintain([store_queue])
            if terms:
                self._topology.transient.touch(queue, terms)
        while claims := store.claim([store_queue], 1, fresh=True):
            self.holdings.claims.update(claims)
            try:
                delivery = receive(self, claims[0], queue, None)
            except StoreError:
                self.holdings.settle(claims[0], release)
                raise
            if delivery is not None:
                if no_ack:
                    self.basic_ack(delivery.delivery_tag)
                else:
                    self.connection.start_keeper()
                return delivery
        return None

    def message_to_python(self, delivery: Delivery) -> Delivery:
        return delivery

    # Settling

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        if multiple:
            for tag in [tag for tag in list(self.holdings.delivered) if tag < delivery_tag]:
                self.holdings.settle_tag(tag, ack)
        self.holdings.settle_tag(delivery_tag, ack)

    def basic_reject(self, delivery_tag: int, requeue: bool = False) -> None:
        if requeue:
            self.holdings.settle_tag(delivery_tag, release)
        else:
            self.holdings.settle_tag(delivery_tag, fail(Failure("Rejected without requeue")))

    def basic_recover(self, requeue: bool = False) -> None:
        self.holdings.release_delivered()

    def settle_failed(self, delivery: Delivery, failure: Failure) -> None:
        self.holdings.settle_tag(delivery.delivery_tag, fail(failure))

    def settle_forwarded(self, delivery: Delivery, queue: str) -> None:
        self.holdings.settle_tag(delivery.delivery_tag, lambda store, claim: store.forward(claim, queue))

    def settle_crashed(self, delivery: Delivery) -> None:
        self.holdings.settle_tag(
            delivery.delivery_tag, lambda store, claim: store.release(claim, crashed=True)
        )

    def close(self) -> None:
        """Give back what is unsettled. What the store refuses now returns when its lease ends."""
        if self.closed or self.connection.is_inherited:
            return
        self.closed = True
        self.holdings.retry(self.connection.store)
        self.holdings.release_delivered()
        for tag in list(self._subscriptions):
            with contextlib.suppress(StoreError):
                self.basic_cancel(tag)
        self.connection.channels.remove(self)

    def _check_open(self) -> None:
        if self.closed or not self.connection.connected:
            raise StoreUnavailable("This channel is closed, or belongs to the parent process")
