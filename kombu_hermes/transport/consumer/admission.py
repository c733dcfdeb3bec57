"""The step that every claimed message passes before a consumer sees it, on every transport."""

import logging
import time
from collections.abc import Callable
from typing import Any

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError, fingerprint
from kombu_hermes.formats.base import Envelope
from kombu_hermes.stores.base import Records
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Claim, Failure
from kombu_hermes.transport.consumer.delivery import Delivery, SettlingChannel
from kombu_hermes.transport.consumer.settlements import ACK, Fail, Settlement
from kombu_hermes.transport.routing import revokes
from kombu_hermes.transport.routing.router import DEADLINE

logger = logging.getLogger("kombu_hermes")

#: Past ``max_deliveries``, how often a worker may die while it records a task's failure.
_CRASHES_WHILE_GIVING_UP = 2


class Admission:
    """Turns a claim into a delivery, or says how to settle one that no consumer should see."""

    def __init__(
        self, broker: Broker, records: Records | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self._broker = broker
        self._options = broker.options
        self._records = records
        self._clock = clock
        #: A worker also gets the readable messages that must not run, since their results have to say so.
        self.serves_worker = False

    def admit(
        self, claim: Claim, channel: SettlingChannel, queue: str, info: dict[str, Any], *, no_ack: bool
    ) -> Delivery | Settlement:
        """``queue`` is kombu's name for the claim's queue. Raises StoreError, and may then be repeated."""
        refusal, excess = None, claim.crashes - self._options.max_deliveries
        delivers_refusals = self.serves_worker and not no_ack and excess < _CRASHES_WHILE_GIVING_UP
        if excess >= 0:
            refusal = f"Its worker died or stalled {claim.crashes} times, which is max_deliveries"
            if not delivers_refusals:
                return _failed(claim, refusal)
        try:
            envelope = self._broker.unpack(claim)
        except SerializeError as error:
            return _failed(claim, refusal or str(error))
        priority = self._options.priority_of(claim.queue)
        info["redelivered"] = claim.redelivered
        try:
            delivery = Delivery(channel, queue, claim, envelope, priority, info)
        except SerializeError as error:
            refusal = refusal or str(error)
            if not delivers_refusals:
                return _failed(claim, refusal)
            delivery = Delivery(channel, queue, claim, Envelope(envelope.message), priority, info)
            delivery.foreign = False
        delivery.refusal = refusal
        delivery.is_transient = claim.queue.startswith(TRANSIENT_PREFIX)
        deadline = delivery.properties.pop(DEADLINE, None)
        if isinstance(deadline, float) and deadline < self._clock():
            return ACK
        delivery.revoked = self._records is not None and revokes.is_revoked(self._records, envelope.message)
        return delivery

    def guard(self, callback: Callable[[Any], object], passing: Any = ()) -> Callable[[Any], object]:
        """Wrap the callback of a consumer that does not ack, as those for control and events are.

        Celery lets a malformed event end the worker. The errors in ``passing`` are the connection's own.
        """

        def guarded(message: Any) -> None:
            try:
                callback(message)
            except passing:
                raise
            except Exception as error:
                if not self.serves_worker:
                    raise
                logger.error("A control message or an event was dropped: %s", type(error).__name__)

        return guarded


def _failed(claim: Claim, reason: str) -> Fail:
    if claim.problem is None:
        reason = f"{reason} ({fingerprint(claim.body)})"
    logger.error("A message in the queue %r goes to failed: %s", claim.queue, reason)
    return Fail(Failure(reason))
