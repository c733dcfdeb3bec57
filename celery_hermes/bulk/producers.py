"""What stands between Celery and a kombu producer. ``Producer.batch`` would do only from kombu 5.7."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from kombu import Producer


class Prepared(NamedTuple):
    """The arguments of a channel's ``prepare_message``."""

    body: bytes | str
    priority: int | None
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]


class _Echo:
    """A channel that stores nothing, and hands back what it was given."""

    prepare_message = Prepared

    def basic_publish(self, message: Prepared, **route: Any) -> tuple[Prepared, dict[str, Any]]:
        return message, route


def prepare(producer: Any, body: Any, options: Mapping[str, Any]) -> tuple[Prepared, dict[str, Any]]:
    """What ``producer.publish`` would give to its channel's ``prepare_message`` and ``basic_publish``."""
    echo = Producer(None, producer.exchange, producer.routing_key, producer.serializer, False)
    echo.channel, echo.compression = _Echo(), producer.compression
    prepared: tuple[Prepared, dict[str, Any]] = echo.publish(
        body, **{**options, "retry": False, "declare": []}
    )
    return prepared


class Recording:
    """A producer that remembers its last publish."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.last: tuple[Any, dict[str, Any]] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> Any:
        self.last = body, options
        return self._producer.publish(body, **options)


class Batching:
    """A producer whose messages wait in ``batch`` until that is flushed."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._prepare_message = producer.channel.prepare_message
        self.batch = producer.channel.create_publish_batch(sys.maxsize)
        self.count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> None:
        for entity in options.get("declare") or ():
            self._producer.maybe_declare(entity)
        self.add(*prepare(self._producer, body, options))

    def add(self, message: Prepared, route: Mapping[str, Any]) -> None:
        self.batch.publish(self._prepare_message(*message), **route)
        self.count += 1
