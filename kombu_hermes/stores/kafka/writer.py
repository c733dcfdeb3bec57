"""Turns items and failures into records."""

import dataclasses

from kombu_hermes.errors import SerializeError, fingerprint
from kombu_hermes.message import Message
from kombu_hermes.stores.kafka import delays, topics
from kombu_hermes.stores.kafka.clients import TooLarge, logger
from kombu_hermes.stores.kafka.options import KafkaOptions
from kombu_hermes.stores.kafka.producer import KafkaProducer, OutgoingRecord
from kombu_hermes.stores.values import Failure, Item, failed_queue

#: ``Failure.to_bytes()``, on a record in a failed topic.
FAILURE_HEADER = "hermes-failure"
_LONGEST_TEXT = 4000


class RecordWriter:
    """Gives each record its key, its topic and its headers."""

    def __init__(self, producer: KafkaProducer, options: KafkaOptions) -> None:
        self._producer = producer
        self._options = options

    def message_in(self, queue: str, body: bytes) -> Message | None:
        """None if the body is unreadable."""
        try:
            return self._options.format_for(queue).decode(body, queue).message
        except SerializeError:
            return None

    def key_of(self, queue: str, body: bytes) -> bytes | None:
        message = self.message_in(queue, body)
        return message.id.encode(errors="replace") if message else None

    def record(self, queue: str, item: Item) -> OutgoingRecord:
        key = self.key_of(topics.checked(queue), item.body)
        return delays.route(self._producer, queue, key, item.body, item.execute_at)

    def fail(self, queue: str, key: bytes | None, body: bytes, failure: Failure) -> None:
        brief = dataclasses.replace(
            failure,
            reason=failure.reason[:_LONGEST_TEXT],
            traceback=failure.traceback and failure.traceback[-_LONGEST_TEXT:],
            expires_at=None,  # The topic's retention decides.
        )
        topic = failed_queue(topics.checked(queue))
        try:
            self._producer.send([OutgoingRecord(topic, key, body, {FAILURE_HEADER: brief.to_bytes()})])
        except TooLarge:
            self._producer.send([OutgoingRecord(topic, key, body)])
            logger.warning(
                "A record (%s) is in %r without its reason: %s", fingerprint(body), topic, brief.reason
            )
