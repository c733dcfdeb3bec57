"""Logging of faults that last."""

import logging
import time

logger = logging.getLogger("kombu_hermes")

_REPEAT_SECONDS = 60.0


class ErrorLog:
    """Logs each distinct error once a minute, however often it is retried."""

    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._forget_at = 0.0

    def log(self, error: Exception) -> None:
        if time.monotonic() >= self._forget_at:
            self._logged, self._forget_at = set(), time.monotonic() + _REPEAT_SECONDS
        # The start names the operation. The rest may name a file that changes with each try.
        if (key := str(error)[:60]) not in self._logged:
            self._logged.add(key)
            logger.error("%s (trying again)", error)
