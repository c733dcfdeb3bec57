"""The hooks and the ledger, around each run of a handler or a plain task."""

import contextlib
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from celery.exceptions import Ignore, Reject, Retry

from celery_hermes.brokers import AppBrokers
from celery_hermes.errors import describe
from celery_hermes.hooks import Hooks
from celery_hermes.running.copier import Copier
from celery_hermes.running.job import Job, Run
from celery_hermes.shadow import SHADOW_QUEUE, withholding
from kombu_hermes.emitter import log_event
from kombu_hermes.errors import StoreError
from kombu_hermes.message import Message

if TYPE_CHECKING:
    from celery_hermes.ledger import Attempt, Ledger

logger = logging.getLogger("celery_hermes")

T = TypeVar("T")


class Supervisor:
    """Asks the hooks and the ledger whether a job may run, and tells them how it went."""

    def __init__(self, hooks: Hooks, ledger: "Ledger | None", brokers: AppBrokers) -> None:
        self.hooks = hooks
        self._ledger = ledger
        self._brokers = brokers

    @property
    def watches_plain_tasks(self) -> bool:
        return bool(self._ledger or self.hooks.discard_checks or self.hooks.error_callbacks)

    def copier(self, job: Job, request: Any) -> Copier:
        return Copier(job, self._brokers.options.format_for(job.queue), request)

    def withholding(self, handled: Message) -> contextlib.AbstractContextManager[None]:
        return withholding(self._brokers, handled)

    def run_plain_task(self, task: Any, run: Run, job: Job, call: Callable[[], T]) -> T:
        copier = self.copier(job, task.request)

        def reporting(_retries_left: float | None) -> T:
            try:
                return call()
            except Ignore:
                raise
            except Exception as error:
                self.hooks.report(copier.fresh_message(), _cause(error))
                raise

        self.skip_if_discarded(task, task.request, job, copier)
        try:
            return self.record(task, task.request, job, copier, _most_retries(task), reporting)
        except _LedgerIsDown:
            if task.acks_late:
                raise
            run.copies = (copier.unchanged(),)  # Its message has been acked, so a copy has to go back.
            raise Ignore from None

    def record_death(self, task: Any, request: Any, job: Job, error: BaseException) -> None:
        """Close the ledger's row of a job that has failed for good, and whose process could not."""
        if self._ledger and job.queue != SHADOW_QUEUE:
            with contextlib.suppress(StoreError):
                message = self.copier(job, request).first_message()
                attempt = self._ledger.starting(message, job.queue, request.hostname, _most_retries(task))
                if not isinstance(attempt, str):
                    self._ledger.finished(attempt, describe(error), False)

    def skip_if_discarded(self, task: Any, request: Any, job: Job, copier: Copier) -> None:
        """Raises Celery's Ignore if ``discard_when`` chooses the message."""
        if self.hooks.discard_checks and self.hooks.discards(copier.first_message()):
            raise _skipping(task, request, job, "discard_when chose it")

    def record(
        self,
        task: Any,
        request: Any,
        job: Job,
        copier: Copier,
        max_retries: float,
        work: Callable[[float | None], T],
    ) -> T:
        """Run ``work`` as one attempt in the ledger. It is given the retries left, if the row sets a limit.

        Raises Celery's Ignore for a job that must not run, and its Reject for one that cannot run yet.
        """
        if self._ledger is None or job.queue == SHADOW_QUEUE:  # The row is about PHP's message.
            return work(None)
        try:
            attempt = self._ledger.starting(copier.first_message(), job.queue, request.hostname, max_retries)
        except StoreError as error:
            log_event(logger, logging.WARNING, "requeue", job.message, job.priority, str(error))
            raise _LedgerIsDown(str(error), requeue=True) from None
        if isinstance(attempt, str):
            raise _skipping(task, request, job, attempt)
        return _finishing(self._ledger, attempt, work)


class _LedgerIsDown(Reject):  # type: ignore[misc]
    """Nobody can tell whether the job was canceled, so it goes back to its queue."""


def asks_requeue(error: BaseException) -> bool:
    return isinstance(error, Reject) and bool(error.requeue)


def _most_retries(task: Any) -> float:
    return math.inf if task.max_retries is None else task.max_retries


def _finishing(ledger: "Ledger", attempt: "Attempt", work: Callable[[float | None], T]) -> T:
    try:
        value = work(attempt.retries_left)
    except Ignore:
        ledger.finished(attempt, None, False)
        raise
    except Exception as error:
        ledger.finished(attempt, describe(_cause(error)), isinstance(error, Retry) or asks_requeue(error))
        raise
    ledger.finished(attempt, None, False)
    return value


def _skipping(task: Any, request: Any, job: Job, reason: str) -> Exception:
    log_event(logger, logging.INFO, "skip", job.message, job.priority, f"as {reason}")
    task.backend.mark_as_revoked(request.id, reason, request, store_result=not task.ignore_result)
    return Ignore()  # type: ignore[no-any-return]


def _cause(error: Exception) -> Exception:
    return error.exc if isinstance(error, Retry) and error.exc else error
