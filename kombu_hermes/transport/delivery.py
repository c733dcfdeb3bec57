"""The kombu message that these transports deliver, as the Celery layer sees it."""

from typing import Any, Protocol

import kombu
from kombu.serialization import registry
from kombu.utils import json as kombu_json

from kombu_hermes.formats.base import Envelope
from kombu_hermes.stores.values import Failure
from kombu_hermes.transport.translate import JSON, shape_of, to_kombu


class Settler(Protocol):
    """What a channel offers beyond kombu's ack and reject."""

    def settle_failed(self, delivery: "Delivery", failure: Failure) -> None:
        """Move the stored bytes to failed."""

    def settle_forwarded(self, delivery: "Delivery", queue: str) -> None:
        """Move the stored bytes to another queue."""

    def settle_crashed(self, delivery: "Delivery") -> None:
        """Requeue, counting towards ``max_deliveries``."""


class Delivery(kombu.Message):  # type: ignore[misc]
    """A stored envelope, translated. Raises SerializeError if its ``"kombu"`` key is malformed."""

    channel: Settler
    _state: str

    def __init__(
        self,
        channel: Settler,
        delivery_tag: Any,
        queue: str,
        raw: bytes,
        envelope: Envelope,
        priority: int | None,
        delivery_info: dict[str, Any],
    ) -> None:
        """``priority`` is the number of a shared queue, or None for a private one."""
        self.queue = queue
        self.raw = raw
        self.envelope = envelope
        #: Set before a reject, to say why the message goes to failed.
        self.failure: Failure | None = None
        #: Set before a requeue, when the message killed the process that ran it.
        self.crashed = False
        #: It was revoked while it waited in the store.
        self.revoked = False
        parts = to_kombu(envelope, queue, priority)
        self._value = parts.value
        #: PHP or an emitter wrote it, not kombu.
        self.foreign = shape_of(envelope) is None
        super().__init__(
            parts.body,
            delivery_tag,
            parts.content_type,
            parts.content_encoding,
            parts.delivery_info | delivery_info,
            parts.properties,
            parts.headers,
            channel=channel,
        )

    def _decode(self) -> Any:
        if self.accept is not None and self.content_type not in self.accept:
            return super()._decode()  # Raises kombu's ContentDisallowed.
        if self.foreign:  # kombu's JSON hook would turn a producer's {"__type__": ...} into an object.
            return self.envelope.message.payload
        if self._value is not None and b'"__type__"' not in self.body and _is_json_standard():
            return self._value  # A second parse would give the same.
        return super()._decode()

    def reject(self, requeue: bool = False) -> None:
        if not requeue:
            self.fail(self.failure or Failure("Rejected without requeue"))
        elif self.crashed:
            self._end("REQUEUED")
            self.channel.settle_crashed(self)
        else:
            super().reject(requeue=True)

    def fail(self, failure: Failure) -> None:
        self._end("REJECTED")
        self.channel.settle_failed(self, failure)

    def forward(self, queue: str) -> None:
        self._end("ACK")
        self.channel.settle_forwarded(self, queue)

    def _end(self, state: str) -> None:
        if self.acknowledged:
            raise self.MessageStateError(f"Message already acknowledged with state: {self._state}")
        self._state = state


def _is_json_standard() -> bool:
    """An app may have replaced or disabled kombu's decoder."""
    return registry._decoders.get(JSON) is kombu_json.loads and JSON not in registry._disabled_content_types
