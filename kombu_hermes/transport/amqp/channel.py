"""kombu's AMQP channel, translating on the way in and on the way out."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import amqp
from amqp.protocol import queue_declare_ok_t
from kombu.transport import pyamqp

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError, StoreError, StoreUnavailable, fingerprint
from kombu_hermes.stores.amqp.confirms import QueueFull
from kombu_hermes.stores.amqp.inbox import Inbox
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.amqp.topology import check_name
from kombu_hermes.stores.values import Claim, Failure
from kombu_hermes.transport.amqp.routing import Router
from kombu_hermes.transport.delivery import Delivery
from kombu_hermes.transport.packing import Outgoing, pack

logger = logging.getLogger("kombu_hermes")

_OUTGOING_FIELDS = ("content_type", "content_encoding", "application_headers", "priority")
#: After its own crash, RabbitMQ marks a whole backlog as redelivered. Past this many in a row, no worker is
#: to blame, and copying each to the back of the queue would only hold up the work.
_LONGEST_CRASH = 256


class Channel(pyamqp.Channel):  # type: ignore[misc]
    """Moves a received message through the store's connection.

    Waiting for a confirm on this one would take in further deliveries, from whichever thread was settling.
    """

    def __init__(self, connection: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(connection, *args, **kwargs)
        self.auto_decode = False  # Failed and forwarded bodies keep their bytes.
        self._broker: Broker = connection.broker
        self._store: AmqpStore = connection.broker.store
        self._router: Router = connection.router
        self._topology = self._store.topology
        self._inbox = Inbox(self)
        self._leaving = False
        self._abandoned_in_a_row: Counter[str] = Counter()
        # With confirm_publish, py-amqp has just hidden our basic_publish behind one of its own.
        self._publish_as_is = self.__dict__.pop("basic_publish", super().basic_publish)

    # Declaring

    def queue_declare(
        self,
        queue: str = "",
        passive: bool = False,
        durable: bool = False,
        exclusive: bool = False,
        auto_delete: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if self._topology.is_shared(queue) and (not passive or self._topology.is_broadcast(queue)):
            check_name(queue)
            return queue_declare_ok_t(*self._topology.declare(super(), queue))
        if not (passive or exclusive or auto_delete):
            self._router.note_lasting(queue)
        return super().queue_declare(queue, passive, durable, exclusive, auto_delete, *args, **kwargs)

    def queue_bind(
        self, queue: str, exchange: str = "", routing_key: str = "", *args: Any, **kwargs: Any
    ) -> None:
        if not self._topology.is_broadcast(queue):
            super().queue_bind(queue, exchange, routing_key, *args, **kwargs)
        self._router.bind(queue, exchange, routing_key)

    def queue_unbind(
        self, queue: str, exchange: str, routing_key: str = "", *args: Any, **kwargs: Any
    ) -> None:
        if not self._topology.is_broadcast(queue):
            super().queue_unbind(queue, exchange, routing_key, *args, **kwargs)
        self._router.unbind(queue, exchange, routing_key)

    def queue_purge(self, queue: str = "", nowait: bool = False) -> Any:
        """Delayed messages go too."""
        if self._router.is_lasting(queue):
            return self._store.purge(queue)
        return super().queue_purge(queue, nowait)

    # Publishing

    def basic_publish(
        self, msg: amqp.Message, exchange: str = "", routing_key: str = "", **options: Any
    ) -> Any:
        content_type, encoding, headers, priority = map(msg.properties.get, _OUTGOING_FIELDS)
        properties = {name: value for name, value in msg.properties.items() if name not in _OUTGOING_FIELDS}
        outgoing = Outgoing(msg.body, content_type, encoding, headers or {}, properties, priority)
        destination = self._router.destination(exchange, routing_key, outgoing)
        if destination is None:
            return self._publish_as_is(msg, exchange, routing_key, **options)
        if self.connection is None:
            raise amqp.RecoverableConnectionError("basic_publish: connection closed")
        item = pack(self._broker, destination.queue, outgoing, exchange, routing_key)
        timeout = options.get("confirm_timeout") or options.get("timeout")
        return self.connection.publisher.put(destination.queue, item, destination.via, timeout)

    # Receiving

    def basic_consume(
        self,
        queue: str = "",
        consumer_tag: str = "",
        *,
        no_ack: bool = False,
        callback: Callable[[Any], object],
        **options: Any,
    ) -> str:
        def receive(message: amqp.Message) -> None:
            if (admitted := self._admit(queue, source, message, no_ack)) is not None:
                callback(admitted)

        source = self._source(queue)
        tag: str = super().basic_consume(source, consumer_tag, no_ack=no_ack, callback=receive, **options)
        return tag

    def basic_get(self, queue: str = "", no_ack: bool = False) -> Any:
        source = self._source(queue)
        while (message := super().basic_get(source, no_ack)) is not None:
            if (admitted := self._admit(queue, source, message, no_ack)) is not None:
                return admitted
        return None

    def message_to_python(self, raw_message: Any) -> Any:
        return raw_message if isinstance(raw_message, Delivery) else super().message_to_python(raw_message)

    def _source(self, queue: str) -> str:
        sources: dict[str, str] = self.connection.sources
        if self._topology.is_broadcast(queue) and queue not in sources:
            sources[queue] = self._topology.subscribe(super(), queue)
        return sources.get(queue, queue)

    def _admit(self, queue: str, source: str, message: amqp.Message, no_ack: bool) -> Any:
        """What the consumer is to see, or None if the message has been moved elsewhere."""
        if not self._router.holds_envelope(queue, message):
            return _as_text(message)
        claim = self._inbox.receive(queue, source, message, no_ack=no_ack)
        if self._leaving and not no_ack:
            return None
        try:
            return self._translate(claim, message.delivery_info, no_ack)
        except StoreUnavailable:
            raise  # The consumer reconnects, and RabbitMQ takes the message back.
        except StoreError as error:
            _log_stuck(claim, error)
            return None

    def _translate(self, claim: Claim, info: dict[str, Any], no_ack: bool) -> Delivery | None:
        options = self._broker.options
        if claim.crashes >= options.max_deliveries:
            self._refuse(claim, f"Its worker died {claim.crashes} times, which is max_deliveries")
            return None
        known = {name: value for name, value in info.items() if name not in ("exchange", "routing_key")}
        known["redelivered"] = claim.redelivered
        try:
            envelope = self._broker.unpack(claim)
            priority = options.priority_of(claim.queue)
            delivery = Delivery(
                self, info["delivery_tag"], claim.queue, claim.body, envelope, priority, known
            )
        except SerializeError as error:
            self._refuse(claim, str(error))
            return None
        if (due := envelope.message.execute_at) is not None and due > time.time():
            self._store.postpone(claim, due)  # PHP publishes a delayed message at once.
            return None
        if not no_ack and self._should_record_crash(claim):
            with contextlib.suppress(QueueFull):
                self._store.release(claim)
                return None
        delivery.claim = claim
        return delivery

    def _should_record_crash(self, claim: Claim) -> bool:
        if not self._store.has_unrecorded_crash(claim):
            del self._abandoned_in_a_row[claim.queue]
            return False
        self._abandoned_in_a_row[claim.queue] += 1
        return self._abandoned_in_a_row[claim.queue] <= _LONGEST_CRASH

    def _refuse(self, claim: Claim, reason: str) -> None:
        reason = f"{reason} ({fingerprint(claim.body)})"
        logger.error("A message in the queue %r goes to failed: %s", claim.queue, reason)
        self._store.fail(claim, Failure(reason))

    # Settling

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        for claim in self._inbox.claims() if multiple else filter(None, [self._inbox.get(delivery_tag)]):
            if claim.handle.tag <= delivery_tag or not delivery_tag:
                self._inbox.forget(claim.handle)
        super().basic_ack(delivery_tag, multiple)

    def basic_reject(self, delivery_tag: int, requeue: bool) -> None:
        if (claim := self._inbox.get(delivery_tag)) is None:
            super().basic_reject(delivery_tag, requeue)
        elif requeue:
            self._settle(claim, lambda: self._store.release(claim))
        else:
            self._settle(claim, lambda: self._store.fail(claim, Failure("Rejected without requeue")))

    def basic_recover(self, requeue: bool = False) -> None:
        self._release_held()
        super().basic_recover(requeue)

    def settle_failed(self, delivery: Delivery, failure: Failure) -> None:
        self._settle(delivery.claim, lambda: self._store.fail(delivery.claim, failure))

    def settle_forwarded(self, delivery: Delivery, queue: str) -> None:
        self._settle(delivery.claim, lambda: self._store.forward(delivery.claim, queue))

    def settle_crashed(self, delivery: Delivery) -> None:
        self._settle(delivery.claim, lambda: self._store.release(delivery.claim, crashed=True))

    def _settle(self, claim: Claim, move: Callable[[], None]) -> None:
        try:
            move()
        except StoreUnavailable as error:
            logger.warning("Requeueing a message in %.200r that could not be moved: %s", claim.queue, error)
            if self._inbox.get(claim.handle.tag) is claim:
                self._inbox.forget(claim.handle)
                super().basic_reject(claim.handle.tag, requeue=True)
        except StoreError as error:
            _log_stuck(claim, error)

    # Opening and closing

    def open(self) -> Any:
        self._inbox.forget_all()  # py-amqp reopens a channel after an error.
        return super().open()

    def collect(self) -> None:
        self._inbox.forget_all()
        super().collect()

    def close(self, *args: Any, **kwargs: Any) -> Any:
        try:
            self.hand_back()
        finally:
            closed = super().close(*args, **kwargs)
        return closed

    def hand_back(self) -> None:
        """Return what is held before closing. Left to RabbitMQ, each would count as a crash."""
        if self._inbox.claims() and self.is_open and self.connection is not None:
            self._leaving = True
            for consumer_tag in list(self.callbacks):
                self.basic_cancel(consumer_tag)
            self._release_held()

    def _release_held(self) -> None:
        with contextlib.suppress(StoreError):  # Then RabbitMQ returns them after all.
            for claim in self._inbox.claims():
                self._store.release(claim)


def _as_text(message: amqp.Message) -> amqp.Message:
    """What py-amqp does by itself when ``auto_decode`` is on."""
    with contextlib.suppress(AttributeError, LookupError, ValueError):
        message.body = message.body.decode(message.content_encoding)
    return message


def _log_stuck(claim: Claim, error: StoreError) -> None:
    logger.error(
        "A message in %.200r (%s) could not be moved, and is held until this worker stops: %s",
        claim.queue,
        fingerprint(claim.body),
        error,
    )
