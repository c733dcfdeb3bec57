"""The functions that an app gives to ``pause_when``, ``discard_when`` and ``on_error``."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from celery_hermes.event_loops import awaited
from kombu_hermes.message import Message

logger = logging.getLogger("celery_hermes")


@dataclass
class Hooks:
    """One app's hooks."""

    pause_checks: list[Callable[[], object]] = field(default_factory=list)
    discard_checks: list[Callable[[Message], object]] = field(default_factory=list)
    error_callbacks: list[Callable[[Message, Exception], object]] = field(default_factory=list)

    def pauses(self) -> bool:
        return any(awaited(check()) for check in self.pause_checks)

    def discards(self, message: Message) -> bool:
        return any(awaited(check(message)) for check in self.discard_checks)

    def report(self, message: Message, error: Exception) -> None:
        for callback in self.error_callbacks:
            try:
                awaited(callback(message, error))
            except Exception:
                logger.exception("An on_error callback raised")
