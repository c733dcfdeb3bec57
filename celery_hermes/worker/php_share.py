"""All that a worker does for the messages that PHP still handles."""

import logging
from collections.abc import Callable
from typing import Any

from celery_hermes.extension import Hermes
from celery_hermes.shadow import SHADOW_QUEUE
from celery_hermes.worker.decisions import EndKind
from celery_hermes.worker.forwarder import Forwarder
from celery_hermes.worker.forwarding import target_of
from celery_hermes.worker.shadows import ShadowCopies, consume_copies
from kombu_hermes.emitter import log_event
from kombu_hermes.formats.base import Envelope
from kombu_hermes.message import Message

logger = logging.getLogger("celery_hermes")


class PhpShare:
    """Runs the forwarder and the shadow copies for one connection."""

    def __init__(
        self,
        consumer: Any,
        hermes: Hermes,
        receive: Callable[[Any], None],
        may_take: Callable[[], bool],
        count: Callable[[Message, EndKind], None],
    ) -> None:
        broker = consumer.connection.transport.broker
        self._hermes = hermes
        self._options = broker.options
        self._queues = consumer.app.amqp.queues
        self._may_take = may_take
        self._count = count
        self._copies: ShadowCopies | None = None
        self._forwarder: Forwarder | None = None
        #: What takes messages for this worker, beside Celery's own consumer.
        self.consumers: list[Any] = []
        if hermes.handlers.has_shadows():
            self._copies = ShadowCopies(broker, lambda message: count(message, EndKind.SHADOW_DROPPED))
            if self._targets() and SHADOW_QUEUE not in self._queues.consume_from:
                self.consumers.append(consume_copies(consumer, receive))
        if broker.store.browser is not None:
            self._forwarder = Forwarder(broker, consumer.app.tasks, self._open_targets, self.note_forwarded)

    def note_forwarded(self, envelope: Envelope, queue: str) -> None:
        """Safe from any thread."""
        message, target = envelope.message, target_of(self._hermes, self._options, queue)
        self._count(message, EndKind.FORWARDED)
        log_event(logger, logging.INFO, "forward", message, self._options.priority_of(queue), f"to={target}")
        if self._copies and self._hermes.shadows(message.type) and not envelope.unsupported:
            self._copies.offer(message)

    def close(self) -> None:
        for part in (self._forwarder, self._copies):
            if part:
                part.close()

    def _open_targets(self) -> dict[str, str]:
        return self._targets() if self._may_take() else {}

    def _targets(self) -> dict[str, str]:
        consumed = sorted(self._queues.consume_from, key=lambda each: -(self._options.priority_of(each) or 0))
        targets = {queue: target_of(self._hermes, self._options, queue) for queue in consumed}
        return {queue: target for queue, target in targets.items() if target}
