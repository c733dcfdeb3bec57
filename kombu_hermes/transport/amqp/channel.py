"""kombu's AMQP channel, translating on the way in and on the way out."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import amqp
from amqp.protocol import queue_declare_ok_t
from kombu.transport import pyamqp

from kombu_hermes.broker import Broker
from kombu_hermes.stores.amqp.inbox import Inbox
from kombu_hermes.stores.amqp.publisher import Entry
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.amqp.topology import check_name
from kombu_hermes.transport.amqp import mailboxes
from kombu_hermes.transport.amqp.destinations import Destinations
from kombu_hermes.transport.amqp.intake import Intake, as_outgoing
from kombu_hermes.transport.amqp.receivers import Receiver, Receivers
from kombu_hermes.transport.amqp.settler import Settler
from kombu_hermes.transport.batch import Action, PublishBatch
from kombu_hermes.transport.codec.encode import pack
from kombu_hermes.transport.consumer.admission import Admission
from kombu_hermes.transport.consumer.delivery import Delivery
from kombu_hermes.transport.consumer.settlements import RELEASE, Settlement, for_reject
from kombu_hermes.transport.patches.amqp import take_confirming_publish
from kombu_hermes.transport.routing.arguments import warn_of_unused
from kombu_hermes.transport.routing.mailboxes import is_mailbox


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
        self._intake = Intake(self._store, self._inbox, self._destinations, self._admission, self._settler)
        self._receivers = Receivers(self._store, self._inbox, self._settler)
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
        nowait: bool = False,
        arguments: dict[str, Any] | None = None,
    ) -> Any:
        if self._topology.is_shared(queue) and (not passive or self._topology.is_broadcast(queue)):
            check_name(queue)
            # Celery gives the first to every queue. Among shared ones, a priority picks the queue.
            used = ["x-max-priority", *(["x-queue-type"] if self._topology.is_quorum(queue) else [])]
            warn_of_unused(f"The shared queue {queue!r}", arguments, used)
            return queue_declare_ok_t(*self._open_connection().publisher.declare_for_php(queue))
        if not passive:
            if is_mailbox(queue):
                self._open_connection().sources[queue] = mailboxes.declare(super(), queue, arguments)
                return queue_declare_ok_t(queue, 0, mailboxes.join_namesakes(super(), queue))
            if not (durable or exclusive):
                durable = self._open_connection().limits.needs_durable(queue, auto_delete, arguments or {})
            if not (exclusive or auto_delete):
                self._destinations.note_lasting(queue)
            if auto_delete or "x-expires" in (arguments or {}):
                self._destinations.note_needing_consumer(queue)
        return super().queue_declare(queue, passive, durable, exclusive, auto_delete, nowait, arguments)

    def exchange_declare(self, exchange: str, type: str, *args: Any, **kwargs: Any) -> Any:
        if type == "fanout":
            self._destinations.note_fanout(exchange)
        return super().exchange_declare(exchange, type, *args, **kwargs)

    def queue_bind(
        self, queue: str, exchange: str = "", routing_key: str = "", *args: Any, **kwargs: Any
    ) -> None:
        if not self._topology.is_broadcast(queue):
            super().queue_bind(self._source(queue), exchange, routing_key, *args, **kwargs)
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
        entry = self._translate(msg, exchange, routing_key)
        if entry is None:
            return self._publish_as_is(msg, exchange, routing_key, **options)
        timeout = options.get("confirm_timeout") or options.get("timeout")
        return self._open_connection().publisher.put(entry, timeout)

    def create_publish_batch(self, max_size: int) -> PublishBatch[Entry]:
        timeout: float | None = None

        def writes_for(
            message: amqp.Message, exchange: str, key: str, options: dict[str, Any]
        ) -> list[Entry | Action]:
            nonlocal timeout
            timeout = options.get("confirm_timeout") or options.get("timeout") or timeout
            if entry := self._translate(message, exchange, key):
                return [entry]
            if message.headers:  # The caller may reuse its own.
                message.properties["application_headers"] = dict(message.headers)
            return [functools.partial(publish_as_is, message, exchange, key, **options)]

        def publish_as_is(*args: Any, **options: Any) -> bool:
            self._publish_as_is(*args, **options)
            return bool(self.connection.confirm_publish)

        def put_many(entries: Sequence[Entry], on_stored: Callable[[int], None]) -> None:
            self._open_connection().publisher.put_many(entries, on_stored, timeout)

        return PublishBatch(self, max_size, writes_for, put_many)

    def _translate(self, message: amqp.Message, exchange: str, routing_key: str) -> Entry | None:
        """None for a message that passes through."""
        outgoing = as_outgoing(message)
        destination = self._destinations.destination(exchange, routing_key, outgoing)
        if destination is None:
            return None
        item = pack(self.broker, destination.queue, outgoing, exchange, routing_key)
        return Entry(destination.queue, item, destination.via)

    def _open_connection(self) -> Any:
        if self.connection is None:
            raise amqp.RecoverableConnectionError("The connection is closed")
        return self.connection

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
            if self._leaving and not no_ack:
                self._inbox.receive(queue, source, message)
            elif (admitted := self._intake.admit(self, queue, source, message, no_ack)) is not None:
                callback(admitted)

        if no_ack:
            callback = self._admission.guard(callback, passing=self.connection.connection_errors)
        source, limits = self._source(queue), self.connection.limits
        paused = None if no_ack else self._receivers.take_paused(queue)
        if paused and paused in self.callbacks:
            self.callbacks[paused] = receive
            self._receivers.add(queue, Receiver(consumer_tag or paused, paused, receive))
            self._settler.retry()  # What came during the pause goes first.
            return consumer_tag or paused
        try:
            tag: str = super().basic_consume(source, consumer_tag, no_ack=no_ack, callback=receive, **options)
        except amqp.AMQPNotImplementedError as error:
            if "global qos" in str(error):  # The queue is a quorum queue. Celery connects again.
                limits.note_shared_prefetch_refused()
            raise
        if not no_ack:
            self._receivers.add(queue, Receiver(tag, tag, receive))
        return tag

    def basic_cancel(self, consumer_tag: str, nowait: bool = False) -> Any:
        """A worker that only pauses must not have its queue deleted, so RabbitMQ is not told of that."""
        queue, tag = self._receivers.remove(consumer_tag)
        is_paused_worker = self._admission.serves_worker and not self._leaving
        if queue is not None and is_paused_worker and self._destinations.needs_consumer(queue):
            self.callbacks[tag] = self._receivers.pause(queue, tag)
            return None
        with self._answering_in_time():
            return super().basic_cancel(tag, nowait)

    def basic_get(self, queue: str = "", no_ack: bool = False) -> Any:
        self._settler.retry_if_due()
        source = self._source(queue)
        while (message := super().basic_get(source, no_ack)) is not None:
            if (admitted := self._intake.admit(self, queue, source, message, no_ack)) is not None:
                return admitted
        return None

    def message_to_python(self, raw_message: Any) -> Any:
        return raw_message if isinstance(raw_message, Delivery) else super().message_to_python(raw_message)

    def _source(self, queue: str) -> str:
        sources: dict[str, str] = self.connection.sources
        if self._topology.is_broadcast(queue) and queue not in sources:
            sources[queue] = self._topology.subscribe(super(), queue)
        return sources.get(queue, queue)

    # Settling

    def settle(self, delivery_tag: int, settlement: Settlement) -> None:
        if claim := self._inbox.get(delivery_tag):
            self._receivers.settle(claim, settlement)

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
        self._settler.finish(self._inbox.claims(), RELEASE)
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
            with self._answering_in_time():
                closed = super().close(*args, **kwargs)
        return closed

    def _answering_in_time(self) -> contextlib.AbstractContextManager[None]:
        return self.connection.answering_in_time() if self.connection else contextlib.nullcontext()

    def hand_back(self) -> None:
        """Return what is held before closing. Left to RabbitMQ, each would count as a crash."""
        if self._inbox.claims() and self.is_open and self.connection is not None:
            self._leaving = True
            for consumer_tag in list(self.callbacks):
                self.basic_cancel(consumer_tag)
            self._settler.finish(self._inbox.claims(), self.on_close)
