"""From a message that RabbitMQ has delivered to what the consumer sees."""

import contextlib
import time
from collections import Counter
from typing import Any

import amqp

from kombu_hermes.errors import SerializeError, StoreError
from kombu_hermes.stores.amqp.confirms import QueueFull
from kombu_hermes.stores.amqp.inbox import COUNTING_HEADERS, Inbox
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.values import Claim
from kombu_hermes.transport.amqp.destinations import Destinations
from kombu_hermes.transport.amqp.settler import BRIEF_HOLD_SECONDS, Move, Postpone, Settler
from kombu_hermes.transport.codec.encode import Outgoing, pack
from kombu_hermes.transport.consumer.admission import Admission
from kombu_hermes.transport.consumer.delivery import Delivery, SettlingChannel

_OUTGOING_FIELDS = ("content_type", "content_encoding", "application_headers", "priority")
#: After its own crash, RabbitMQ marks a whole backlog as redelivered. Past this many in a row, no worker is
#: to blame, and copying each to the back of the queue would only hold up the work.
_LONGEST_CRASH = 256


class Intake:
    """Admits the messages of one channel."""

    def __init__(
        self,
        store: AmqpStore,
        inbox: Inbox,
        destinations: Destinations,
        admission: Admission,
        settler: Settler,
    ) -> None:
        self._store = store
        self._inbox = inbox
        self._destinations = destinations
        self._admission = admission
        self._settler = settler
        self._abandoned_in_a_row: Counter[str] = Counter()

    def admit(
        self, channel: SettlingChannel, queue: str, source: str, message: amqp.Message, no_ack: bool
    ) -> Any:
        """What the consumer is to see, or None if the message has been moved elsewhere."""
        info = dict(message.delivery_info)
        exchange, routing_key = info.pop("exchange"), info.pop("routing_key")
        is_stock = not self._destinations.holds_envelope(queue, message)
        if is_stock and (no_ack or not self._admission.serves_worker):
            return _as_text(message)
        claim = self._inbox.receive(queue, source, message, no_ack=no_ack)
        if not no_ack and self._record_crash(claim):
            return None
        if is_stock:  # In an envelope, it can fail and be replayed like any other task.
            outgoing = as_outgoing(message)
            outgoing.headers = {k: v for k, v in outgoing.headers.items() if k not in COUNTING_HEADERS}
            try:
                claim.body = pack(channel.broker, queue, outgoing, exchange, routing_key).body
            except SerializeError as error:
                claim.problem, claim.handle.needs_properties = str(error), True
        admitted = self._admission.admit(claim, channel, queue, info, no_ack=no_ack)
        if not isinstance(admitted, Delivery):
            self._settler.settle(Move(claim, admitted, BRIEF_HOLD_SECONDS))
            return None
        if is_stock:
            if eta := (message.headers or {}).get("eta"):
                admitted.headers["eta"] = eta  # It waits in the worker, as on amqp://.
        elif (due := admitted.envelope.message.execute_at) is not None and due > time.time():
            # PHP publishes a delayed message at once.
            self._settler.settle(Move(claim, Postpone(due), BRIEF_HOLD_SECONDS))
            return None
        admitted.delivery_tag = message.delivery_tag
        admitted.is_transient = self._destinations.is_disposable(queue)
        return admitted

    def _record_crash(self, claim: Claim) -> bool:
        """Requeue a copy that carries the count, if RabbitMQ's flag is all that tells of the last crash."""
        if self._should_record_crash(claim):
            try:
                self._store.release(claim)
            except QueueFull:
                # A quorum queue will drop the message at its delivery limit, so it must reach failed first.
                claim.crashes += max(claim.handle.returns - 1, 0)
            except StoreError:
                pass  # It runs, and this crash may go uncounted.
            else:
                return True
        return False

    def _should_record_crash(self, claim: Claim) -> bool:
        if not self._store.has_unrecorded_crash(claim):
            del self._abandoned_in_a_row[claim.queue]
            return False
        self._abandoned_in_a_row[claim.queue] += 1
        return self._abandoned_in_a_row[claim.queue] <= _LONGEST_CRASH


def as_outgoing(message: amqp.Message) -> Outgoing:
    content_type, encoding, headers, priority = map(message.properties.get, _OUTGOING_FIELDS)
    properties = {name: value for name, value in message.properties.items() if name not in _OUTGOING_FIELDS}
    return Outgoing(message.body, content_type, encoding, headers or {}, properties, priority)


def _as_text(message: amqp.Message) -> amqp.Message:
    """What py-amqp does by itself when ``auto_decode`` is on."""
    with contextlib.suppress(AttributeError, LookupError, ValueError):
        message.body = message.body.decode(message.content_encoding)
    return message
