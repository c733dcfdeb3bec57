"""Whether the worker may take another message: pauses, the shutdown signal, and ``max_items``."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from celery.worker import state

from celery_hermes.extension import Hermes
from celery_hermes.worker.shutdown import is_stopping
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError

logger = logging.getLogger("celery_hermes")

_TICK_SECONDS = 0.25
_PAUSE_CHECK_SECONDS = 1.0
#: Like PHP, look for the signal before each message, unless the last look is as fresh as this.
_SIGNAL_FRESH_SECONDS = 0.005


class StopConditions:
    """Pauses or stops the worker. Its checks may block, so they run in a thread."""

    def __init__(self, consumer: Any, hermes: Hermes | None) -> None:
        self._consumer = consumer
        self._hermes = hermes
        self._max_items = hermes.max_items if hermes else 0
        self._taken = 0
        self._unsettled: list[Any] = []
        #: These stop and go on with Celery's own consumer.
        self.other_consumers: Sequence[Any] = ()
        self._paused = False
        self._has_cancelled = False
        self._is_updating = False
        self._is_signalled: Callable[[], bool] | None = None
        self._signal_checked_at = 0.0
        self._errors = ErrorLog()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def has_checks(self) -> bool:
        hermes = self._hermes
        return bool(
            hermes and (hermes.shutdown or hermes.max_items or hermes.ledger or hermes.hooks.pause_checks)
        )

    def start(self) -> None:
        """Call this for each new connection, before its first message."""
        hermes = self._hermes
        if hermes is None or not self.has_checks:
            return
        if self._thread is None:
            if hermes.ledger:
                hermes.ledger.worker_started(self._consumer.hostname)
            self._check_signal()
            self._check_pause(hermes)
            self._thread = threading.Thread(
                target=self._watch, args=[hermes], name="hermes-stop-conditions", daemon=True
            )
            self._thread.start()
        self._unsettled, self.other_consumers = [], ()  # They went with the old connection.
        self._consumer.call_soon(self._update_consumer)

    def close(self) -> None:
        self._closing.set()
        if self._thread and self._hermes and self._hermes.ledger:
            self._thread.join(_PAUSE_CHECK_SECONDS)
            self._hermes.ledger.worker_stopped(self._consumer.hostname)

    def allow_another(self) -> bool:
        """Whether a message that has arrived may run. If not, no more will arrive."""
        if self._is_signalled and time.monotonic() - self._signal_checked_at > _SIGNAL_FRESH_SECONDS:
            self._check_signal()
        if self.may_take():
            return True
        self._update_consumer()
        return False

    def count(self, message: Any) -> None:
        if self._max_items:
            self._unsettled = [message, *(each for each in self._unsettled if not each.acknowledged)]
            self._taken += 1
            if self._has_taken_enough():
                self._consumer.call_soon(self._update_consumer)

    def _has_taken_enough(self) -> bool:
        return 0 < self._max_items <= self._taken

    def may_take(self) -> bool:
        return not (self._paused or self._has_taken_enough() or is_stopping())

    def _update_consumer(self) -> None:
        task_consumer = self._consumer.task_consumer
        # On RabbitMQ messages arrive, and so call this again, while a cancel or a consume awaits its answer.
        if task_consumer is None or self._is_updating:
            return
        self._is_updating = True
        try:
            if self._has_cancelled and self.may_take():
                self._has_cancelled = False
                for each in (task_consumer, *self.other_consumers):
                    each.consume()
            if not self.may_take():
                self._has_cancelled = True
                for each in (task_consumer, *self.other_consumers):
                    each.cancel()
        finally:
            self._is_updating = False

    def _watch(self, hermes: Hermes) -> None:
        check_pause_at = time.monotonic() + _PAUSE_CHECK_SECONDS
        while not self._closing.wait(_TICK_SECONDS):
            self._check_signal()
            # A warm shutdown would give back the messages that have not started.
            if self._has_taken_enough() and all(each.acknowledged for each in self._unsettled):
                _stop(f"it has taken {self._max_items} messages, which is max_items")
            if time.monotonic() >= check_pause_at:
                self._check_pause(hermes)
                check_pause_at = time.monotonic() + _PAUSE_CHECK_SECONDS

    def _check_signal(self) -> None:
        if not (self._hermes and self._hermes.shutdown):
            return
        self._signal_checked_at = time.monotonic()
        try:
            if self._is_signalled is None:
                signal = self._hermes.brokers.live().shutdown_signal(self._hermes.shutdown)
                self._is_signalled = signal.watch(self._hermes.started)
            if self._is_signalled():
                _stop("the shutdown signal was sent")
        except StoreError as error:
            self._errors.log(error)

    def _check_pause(self, hermes: Hermes) -> None:
        try:
            paused = bool(hermes.ledger and not hermes.ledger.may_work(self._consumer.hostname))
            paused = paused or hermes.hooks.pauses()
        except Exception as error:
            self._errors.log(error)
            paused = True
        if paused != self._paused:
            logger.warning("The worker is paused" if paused else "The worker resumes")
            self._paused = paused
            self._consumer.call_soon(self._update_consumer)


def _stop(reason: str) -> None:
    if not is_stopping():
        logger.warning("Warm shutdown, as %s", reason)
        state.should_stop = 0
