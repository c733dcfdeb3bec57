"""Spares a caller the timeouts of a store that has just failed to answer."""

import time

_SLOW_SECONDS = 0.5


class Outage:
    """After a call that failed slowly, others are put off for as long as that call took."""

    def __init__(self) -> None:
        self._until = 0.0

    @property
    def is_on(self) -> bool:
        return time.monotonic() < self._until

    def note_failure(self, started: float) -> None:
        if (seconds := time.monotonic() - started) > _SLOW_SECONDS:
            self._until = time.monotonic() + seconds

    def end(self) -> None:
        self._until = 0.0
