"""What a worker tells operators through the store: that it lives, what it runs, and what it has done."""

from typing import Any

from celery_hermes.worker.decisions import EndKind
from kombu_hermes.transport.consumer.delivery import Delivery


class Reporter:
    """One worker's reports."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer

    def start(self) -> None:
        """Call this for each new connection, before its first message."""

    def count(self, delivery: Delivery, kind: EndKind, seconds: float | None) -> None:
        """Safe from any thread. It does no I/O, and never raises."""

    def close(self) -> None:
        """Call this after the last ending, while the connection is still open."""
