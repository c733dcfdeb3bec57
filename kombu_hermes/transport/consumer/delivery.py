"""The kombu message that these transports deliver."""

import itertools
from typing import Any, Protocol

import kombu

from kombu_hermes.broker import Broker
from kombu_hermes.formats.base import Envelope
from kombu_hermes.stores.values import Claim
from kombu_hermes.transport.codec.decode import to_json, to_kombu
from kombu_hermes.transport.codec.shapes import shape_of
from kombu_hermes.transport.consumer.settlements import Settlement
from kombu_hermes.transport.patches.kombu import has_standard_json_decoder

_NOT_DECODED = object()


class SettlingChannel(Protocol):
    """What our channels offer beyond kombu's ack and reject."""

    broker: Broker

    def settle(self, delivery_tag: int, settlement: Settlement) -> None:
        """Safe from any thread. If the store refuses, the channel tries again, so this never raises."""


class Delivery(kombu.Message):  # type: ignore[misc]
    """A stored envelope as a kombu message. Raises SerializeError if its ``"kombu"`` key is malformed."""

    channel: SettlingChannel
    _body: Any

    def __init__(
        self,
        channel: SettlingChannel,
        queue: str,
        claim: Claim,
        envelope: Envelope,
        priority: int | None,
        delivery_info: dict[str, Any],
    ) -> None:
        """``priority`` is the number of a shared queue, or None for a private one."""
        self.queue = queue
        self.claim = claim
        self.raw = claim.body
        self.envelope = envelope
        #: PHP or an emitter wrote it, not kombu.
        self.foreign = shape_of(envelope) is None
        #: It was revoked while it waited in the store.
        self.revoked = False
        #: Its queue goes when its consumer does, as a broadcast's does.
        self.is_transient = False
        #: Why it must not run. Only a worker gets such a delivery, so that it can record the task's failure.
        self.refusal: str | None = None
        self._is_settled = False
        self._endings = itertools.count()
        self._decoded: Any = _NOT_DECODED
        parts = to_kombu(envelope, queue, priority)
        self._value, self._is_json_value = parts.value, parts.body is None
        super().__init__(
            parts.body,
            None,
            parts.content_type,
            parts.content_encoding,
            parts.delivery_info | delivery_info,
            parts.properties,
            parts.headers,
            channel=channel,
        )

    @property
    def body(self) -> Any:
        if self._body is None:
            self._body = to_json(self._value).encode()
        return self._body

    @body.setter
    def body(self, body: Any) -> None:
        self._body = body

    @property
    def payload(self) -> Any:
        return self.decode()

    def decode(self) -> Any:
        if self._decoded is _NOT_DECODED:
            self._decoded = self._value if self._is_value_the_payload() else super().decode()
        return self._decoded

    def _is_value_the_payload(self) -> bool:
        if not self._is_json_value or (self.accept is not None and self.content_type not in self.accept):
            return False
        # kombu's decoder turns {"__type__": ...} into an object. A foreign producer never means that.
        return self.foreign or (b'"__type__"' not in self.raw and has_standard_json_decoder())

    def set_decoded_body(self, body: Any) -> None:
        """Celery takes a body with no content type as it is, without decoding it."""
        self.body = self._decoded = body
        self.content_type = None

    @property
    def acknowledged(self) -> bool:
        return self._is_settled or super().acknowledged

    def begin_ending(self) -> bool:
        """True for the first caller only, so that of several threads which report an end, one acts."""
        return next(self._endings) == 0

    def settle(self, settlement: Settlement) -> None:
        self._is_settled = True
        self.channel.settle(self.delivery_tag, settlement)

    def ack_log_error(self, *args: Any, **kwargs: Any) -> None:
        """Celery's ack. It may follow ``settle``, and then there is nothing left to do."""
        if not self._is_settled:
            super().ack_log_error(*args, **kwargs)
