"""The hooks and the ledger, around each run of a handler or a plain task."""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from celery.exceptions import Ignore, Reject, Retry

from celery_hermes.errors import describe
from celery_hermes.job import Job
from kombu_hermes.emitter import log_event
from kombu_hermes.errors import StoreError
from kombu_hermes.message import Message

if TYPE_CHECKING:
    from celery_hermes.extension import Hermes

logger = logging.getLogger("celery_hermes")


@dataclass
class Hooks:
    pause_checks: list[Callable[[], object]] = field(default_factory=list)
    discard_checks: list[Callable[[Message], object]] = field(default_factory=list)
    error_callbacks: list[Callable[[Message, Exception], object]] = field(default_factory=list)

    def discards(self, message: Message) -> bool:
        return any(check(message) for check in self.discard_checks)

    def report(self, message: Message, error: Exception) -> None:
        for callback in self.error_callbacks:
            try:
                callback(message, error)
            except Exception:
                logger.exception("An on_error callback raised")


class Run:
    """Raises Celery's Ignore for a job that must not run, and gives back one that cannot run yet."""

    def __init__(self, hermes: "Hermes", task: Any, request: Any, job: Job, max_retries: float) -> None:
        self._ledger = hermes.ledger
        self._attempt = None
        verdict: Any = "discard_when chose it" if hermes.hooks.discards(job.message) else None
        if verdict is None and self._ledger:
            try:
                verdict = self._ledger.starting(job.message, job.queue, request.hostname, max_retries)
            except StoreError as error:
                log_event(logger, logging.WARNING, "requeue", job.message, job.priority, str(error))
                if task.acks_late:
                    raise Reject(str(error), requeue=True) from None
                job.put_back()
                raise Ignore from None
        if isinstance(verdict, str):
            log_event(logger, logging.INFO, "skip", job.message, job.priority, f"as {verdict}")
            task.backend.mark_as_revoked(request.id, verdict, request, store_result=not task.ignore_result)
            raise Ignore
        self._attempt = verdict

    @property
    def retries_left(self) -> float | None:
        """None unless the job's row has a say."""
        return self._attempt.retries_left if self._attempt else None

    def finish(self, error: str | None = None, *, will_retry: bool = False) -> None:
        if self._ledger and self._attempt:
            self._ledger.finished(self._attempt, error, will_retry)


def is_overseen(hermes: "Hermes") -> bool:
    return bool(hermes.ledger or hermes.hooks.discard_checks or hermes.hooks.error_callbacks)


def oversee_plain_task(hermes: "Hermes", task: Any) -> None:
    """Celery swallows what a signal's receiver raises, so only a wrapper can keep a task from running."""
    function = task.run
    if getattr(function, "is_overseen", False):
        return

    @functools.wraps(function)
    def overseen(*args: Any, **kwargs: Any) -> Any:
        request = task.request
        if request.called_directly or request.is_eager:
            return function(*args, **kwargs)
        job = Job(hermes.broker, task.name, request)
        run = Run(hermes, task, request, job, math.inf if task.max_retries is None else task.max_retries)
        try:
            value = function(*args, **kwargs)
        except Ignore:
            run.finish()
            raise
        except Exception as raised:
            error = raised.exc if isinstance(raised, Retry) and raised.exc else raised
            will_retry = isinstance(raised, Retry) or (isinstance(raised, Reject) and raised.requeue)
            hermes.hooks.report(job.message, error)
            run.finish(describe(error), will_retry=will_retry)
            raise
        run.finish()
        return value

    overseen.is_overseen = True  # type: ignore[attr-defined]
    task.run = overseen
