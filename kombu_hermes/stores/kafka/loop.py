"""A background loop on a native thread, which runs on while a task blocks the worker's greenlets."""

import time
from collections.abc import Callable

from kombu_hermes import native
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import HermesError
from kombu_hermes.stores.kafka.clients import logger

_RETRY_SECONDS = 0.2


class Loop:
    """Calls ``step`` until it returns False, and then ``on_end``. Errors are logged."""

    def __init__(self, step: Callable[[], bool], on_end: Callable[[], None] = lambda: None) -> None:
        self._errors = ErrorLog()
        self._running = native.lock()
        self._running.acquire()
        native.original("_thread", "start_new_thread")(self._run, (step, on_end))

    def join(self, deadline: float) -> bool:
        """Wait for the end, until this ``time.monotonic()``. False if the loop is still running."""
        if has_ended := self._running.acquire(timeout=max(0, deadline - time.monotonic())):
            self._running.release()
        return has_ended

    def _run(self, step: Callable[[], bool], on_end: Callable[[], None]) -> None:
        while self._call(step) is not False:
            pass
        self._call(on_end)
        self._running.release()

    def _call(self, function: Callable[[], bool | None]) -> bool | None:
        try:
            return function()
        except HermesError as error:
            self._errors.log(error)
        except Exception:
            logger.exception("A thread that reads from Kafka met an error, and carries on")
        native.original("time", "sleep")(_RETRY_SECONDS)
        return None
