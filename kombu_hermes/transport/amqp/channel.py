"""kombu's AMQP channel, translating on the way in and on the way out."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import amqp
from amqp.protocol import queue_declare_ok_t
from kombu.transport import pyamqp

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError, StoreError
from kombu_hermes.stores.amqp.inbox import Inbox
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.amqp.topology import check_name
from kombu_hermes.stores.values import Claim
from kombu_hermes.transport.amqp.destinations import Destinations
from kombu_hermes.transport.amqp.settler import Postpone, Settler
from kombu_hermes.transport.codec.encode import Outgoing, pack
from kombu_hermes.transport.consumer.admission import Admission
from kombu_hermes.transport.consumer.delivery import Delivery
from kombu_hermes.transport.consumer.settlements import RELEASE, Settlement, for_reject
from kombu_hermes.transport.patches.amqp import take_confirming_publish

_OUTGOING_FIELDS = ("content_type", "content_encoding", "application_headers", "priority")
#: After its own crash, RabbitMQ marks a whole backlog as redelivered. Past this many in a row, no worker is
#: to blame, and copying each to the back of the queue would only hold up the work.
_LONGEST_CRASH = 256


class Channel(pyamqp.Channel):  # type: ignore[misc]
    """A kombu channel on RabbitMQ. py-amqp makes it, and passes the connection that holds its parts."""

    def __init__(self, connection: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(connection, *args, **kwargs)
        self.auto_decode = False  # Failed and forwarded bodies keep their bytes.
        self.broker: Broker = connection.broker
        self._store: AmqpStore = connection.broker.store
        self._destinations: Destinations = connection.destinations
        self._admission: Admission = connection.admission
        self._settler: Settler = connection.settler
        self._topology = self._store.topology
        self._inbox = Inbox(self)
        self._leaving = False
        self._abandoned_in_a_row: Counter[str] = Counter()
        self._publish_as_is = take_confirming_publish(self) or super().basic_publish
        #: What becomes of the deliveries that are unsettled when the channel closes.
        self.on_close: Settlement = RELEASE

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
            self._destinations.note_lasting(queue)
        return super().queue_declare(queue, passive, durable, exclusive, auto_delete, *args, **kwargs)

    def queue_bind(
        self, queue: str, exchange: str = "", routing_key: str = "", *args: Any, **kwargs: Any
    ) -> None:
        if not self._topology.is_broadcast(queue):
            super().queue_bind(queue, exchange, routing_key, *args, **kwargs)
        self._destinations.bind(queue, exchange, routing_key)

    def queue_unbind(
        self, queue: str, exchange: str, routing_key: str = "", *args: Any, **kwargs: Any
    ) -> None:
        if not self._topology.is_broadcast(queue):
            super().queue_unbind(queue, exchange, routing_key, *args, **kwargs)
        self._destinations.unbind(queue, exchange, routing_key)

    def queue_purge(self, queue: str = "", nowait: bool = False) -> Any:
        """Delayed messages go too."""
        if self._destinations.is_lasting(queue):
            return self._store.purge(queue)
        return super().queue_purge(queue, nowait)

    # Publishing

    def basic_publish(
        self, msg: amqp.Message, exchange: str = "", routing_key: str = "", **options: Any
    ) -> Any:
        outgoing = _as_outgoing(msg)
        destination = self._destinations.destination(exchange, routing_key, outgoing)
        if destination is None:
            return self._publish_as_is(msg, exchange, routing_key, **options)
        if self.connection is None:
            raise amqp.RecoverableConnectionError("basic_publish: connection closed")
        item = pack(self.broker, destination.queue, outgoing, exchange, routing_key)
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

        if no_ack:
            callback = self._admission.guard(callback, passing=self.connection.connection_errors)
        source = self._source(queue)
        tag: str = super().basic_consume(source, consumer_tag, no_ack=no_ack, callback=receive, **options)
        return tag

    def basic_get(self, queue: str = "", no_ack: bool = False) -> Any:
        self._settler.retry_if_due()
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
        info = dict(message.delivery_info)
        exchange, routing_key = info.pop("exchange"), info.pop("routing_key")
        if not self._destinations.holds_envelope(queue, message):
            if no_ack or not self._admission.serves_worker:
                return _as_text(message)
            # A stock client sent it. In an envelope, it can fail and be replayed like any other task.
            with contextlib.suppress(SerializeError):  # Then it goes to failed as it is.
                message.body = pack(self.broker, queue, _as_outgoing(message), exchange, routing_key).body
        claim = self._inbox.receive(queue, source, message, no_ack=no_ack)
        if self._leaving and not no_ack:
            return None
        admitted = self._admission.admit(claim, self, queue, info, no_ack=no_ack)
        if not isinstance(admitted, Delivery):
            self._settler.settle(claim, admitted)
        elif (due := admitted.envelope.message.execute_at) is not None and due > time.time():
            self._settler.settle(claim, Postpone(due))  # PHP publishes a delayed message at once.
        elif no_ack or not self._record_crash(claim):
            admitted.delivery_tag = message.delivery_tag
            admitted.is_transient = not self._destinations.is_lasting(queue)
            return admitted
        return None

    def _record_crash(self, claim: Claim) -> bool:
        """Requeue a copy that carries the count, if RabbitMQ's flag is all that tells of the last crash."""
        if self._should_record_crash(claim):
            with contextlib.suppress(StoreError):  # Then it runs, and this crash may go uncounted.
                self._store.release(claim)
                return True
        return False

    def _should_record_crash(self, claim: Claim) -> bool:
        if not self._store.has_unrecorded_crash(claim):
            del self._abandoned_in_a_row[claim.queue]
            return False
        self._abandoned_in_a_row[claim.queue] += 1
        return self._abandoned_in_a_row[claim.queue] <= _LONGEST_CRASH

    # Settling

    def settle(self, delivery_tag: int, settlement: Settlement) -> None:
        if claim := self._inbox.get(delivery_tag):
            self._settler.settle(claim, settlement)

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        for claim in self._inbox.claims() if multiple else filter(None, [self._inbox.get(delivery_tag)]):
            if claim.handle.tag <= delivery_tag or not delivery_tag:
                self._inbox.forget(claim.handle)
        super().basic_ack(delivery_tag, multiple)

    def basic_reject(self, delivery_tag: int, requeue: bool) -> None:
        if self._inbox.get(delivery_tag) is None:
            super().basic_reject(delivery_tag, requeue)
        else:
            self.settle(delivery_tag, for_reject(requeue))

    def basic_recover(self, requeue: bool = False) -> None:
        self._settle_held(RELEASE)
        super().basic_recover(requeue)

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
            self._settle_held(self.on_close)

    def _settle_held(self, settlement: Settlement) -> None:
        self._settler.flush()
        with contextlib.suppress(StoreError):  # Then RabbitMQ returns them after all.
            for claim in self._inbox.claims():
                settlement.apply(self._store, claim)


def _as_outgoing(message: amqp.Message) -> Outgoing:
    content_type, encoding, headers, priority = map(message.properties.get, _OUTGOING_FIELDS)
    properties = {name: value for name, value in message.properties.items() if name not in _OUTGOING_FIELDS}
    return Outgoing(message.body, content_type, encoding, headers or {}, properties, priority)


def _as_text(message: amqp.Message) -> amqp.Message:
    """What py-amqp does by itself when ``auto_decode`` is on."""
    with contextlib.suppress(AttributeError, LookupError, ValueError):
        message.body = message.body.decode(message.content_encoding)
    return message
