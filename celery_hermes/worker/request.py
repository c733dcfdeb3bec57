"""Tells the store why a task's message is rejected, which Celery's ack and reject cannot say."""

import functools
import threading
import traceback
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery.exceptions import Ignore, Reject, Retry, TimeLimitExceeded, WorkerLostError
from celery.worker.request import Request
from kombu.utils.imports import symbol_by_name

from celery_hermes.errors import FailureStored, describe
from celery_hermes.handler_task import extension_of
from celery_hermes.runner import run_delivery
from kombu_hermes.stores.values import Failure

#: A requeue after one of these counts towards ``max_deliveries``.
_CRASHES = (WorkerLostError, TimeLimitExceeded, MemoryError, SystemExit, KeyboardInterrupt)

#: In a warm shutdown two of prefork's threads report the same time limit, and each would store a retry.
_settling = threading.RLock()


class Settling(Request):  # type: ignore[misc]
    def on_failure(self, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
        error = exc_info.exception
        with _settling:
            self._explain(
                error.exc if isinstance(error, ExceptionWithTraceback) else error, exc_info.traceback
            )
        return super().on_failure(exc_info, *args, **kwargs)

    def on_timeout(self, soft: bool, timeout: float) -> Any:
        if not soft:
            with _settling:
                self._explain(TimeLimitExceeded(timeout), None)
        return super().on_timeout(soft, timeout)

    def _explain(self, error: BaseException, trace: str | None) -> None:
        if self.acknowledged:
            return
        self.message.failure = Failure(describe(error), trace)
        self.message.crashed = isinstance(error, _CRASHES)
        if isinstance(error, FailureStored) and extension_of(self.task):
            self.acknowledge()
        elif isinstance(error, MemoryError):  # Celery stops the worker.
            self.reject(requeue=True)
        elif isinstance(error, TimeLimitExceeded) and (hermes := extension_of(self.task)):
            try:
                run_delivery(hermes, self.task, self._context, killed_by=error)
            except (Retry, Ignore, FailureStored):
                self.acknowledge()
            except Exception as ending:
                self.message.failure = Failure(describe(ending), "".join(traceback.format_exception(ending)))
                self.reject(requeue=isinstance(ending, Reject) and ending.requeue)


@functools.cache
def with_settling(request_class: Any) -> Any:
    """Keep a task's own Request class, which may be given by name."""
    base = symbol_by_name(request_class)
    if issubclass(base, Settling):
        return base
    return Settling if base is Request else type(base.__name__, (base, Settling), {})
