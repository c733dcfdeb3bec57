"""What stands between Celery and a kombu producer. ``Producer.batch`` would do only from kombu 5.7."""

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
    """A producer that remembers its first publish. Any other is that task's event."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.first: tuple[Any, dict[str, Any]] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> Any:
        self.first = self.first or (body, options)
        return self._producer.publish(body, **options)


class Holding:
    """A producer that stores nothing, and keeps what it was to publish and to declare."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.publishes: list[tuple[Prepared, dict[str, Any]]] = []
        self.entities: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> None:
        options["headers"] = dict(options.get("headers") or {})  # A receiver of a signal may yet change them.
        self.publishes.append(prepare(self._producer, body, options))
        self.entities += options.get("declare") or ()
