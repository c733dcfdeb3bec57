"""The messages of one round, from when they are built until they are stored."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from celery_hermes.bulk.producers import Prepared
from kombu_hermes.transport.batch import BatchPublishError


class Outbox:
    """It holds no producer meanwhile, since the caller's generator may need the last one in the pool."""

    def __init__(self, first: Mapping[str, Any]) -> None:
        """``first`` has the options with which Celery published the round's first call."""
        #: For each message that is not known to be stored: its call's position, or None for an event.
        self.unsent: list[tuple[int | None, Prepared, Mapping[str, Any]]] = []
        self.size = 0
        self._policy = first["retry_policy"] if first["retry"] else {"max_retries": 0}
        self._entities = dict.fromkeys(first["declare"] or ())

    def add(self, position: int | None, message: Prepared, route: Mapping[str, Any]) -> None:
        self.unsent.append((position, message, route))
        self.size += len(message.body)

    def declare(self, entities: Iterable[Any]) -> None:
        self._entities |= dict.fromkeys(entities)

    def store(self, producer: Any) -> None:
        """Retries, fails over and raises as a publish would. Each try sends only what is still unsent."""
        producer.connection.ensure(producer, self._try, **self._policy)(producer)

    def _try(self, producer: Any) -> None:
        for entity in self._entities:
            producer.maybe_declare(entity)
        channel, count = producer.channel, 0
        batch = channel.create_publish_batch(sys.maxsize)
        try:
            for _, message, route in self.unsent:
                batch.publish(channel.prepare_message(*message), **route)
                count += 1
        finally:  # A loop would have sent those before a message that cannot be written.
            self._flush(batch, count)

    def _flush(self, batch: Any, count: int) -> None:
        try:
            batch.flush()
        except BaseException as error:
            stored = set(batch.stored)
            self.unsent = [each for index, each in enumerate(self.unsent) if index not in stored]
            if isinstance(error, BatchPublishError) and (cause := error.__cause__):
                raise cause from cause.__cause__
            raise
        del self.unsent[:count]
