"""Reads of the store, made in threads, so that no page waits for a long queue or a dead server."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

#: A read calls this now and then with what it has so far. It raises once nobody wants the rest.
Publish = Callable[[T], None]

_MOST_KEPT = 32
#: A read is repeated only after this many times its own length, which bounds the load on the store.
_REST_FACTOR = 4
_ABANDON_SECONDS = 20.0


class _Abandoned(BaseException):
    """Ends a read. It passes through code that handles errors."""


@dataclass(frozen=True)
class Reading(Generic[T]):
    """The best that is known now."""

    #: None if the first read has given nothing yet.
    value: T | None
    #: Seconds since the read that gave the value ended.
    age: float
    #: For how long a read that has not ended has been under way.
    running_seconds: float | None
    is_partial: bool


class _Run:
    """One read."""

    def __init__(self) -> None:
        self.started = self.ended = self.wanted_at = time.monotonic()
        self.done = threading.Event()
        self.value: Any = None
        self.error: Exception | None = None
        self.is_abandoned = False

    def publish(self, value: Any) -> None:
        if self.is_abandoned or time.monotonic() - self.wanted_at > _ABANDON_SECONDS:
            raise _Abandoned
        self.value = value

    def run(self, read: Callable[[Publish[Any]], Any]) -> None:
        try:
            self.value = read(self.publish)
        except _Abandoned:
            self.is_abandoned = True
        except Exception as error:
            self.error = error
        self.ended = time.monotonic()
        self.done.set()

    def is_due_again(self, rest_seconds: float) -> bool:
        if not self.done.is_set():
            return False
        rest = max(rest_seconds, _REST_FACTOR * (self.ended - self.started))
        return bool(self.is_abandoned or self.error or time.monotonic() >= self.ended + rest)


@dataclass(frozen=True)
class Pending(Generic[T]):
    """A read that has been asked for, and the one before it."""

    _latest: _Run
    _previous: _Run | None

    def wait(self, until: float, oldest: float = float("inf")) -> Reading[T]:
        """Raises the read's error. ``until`` is monotonic. ``oldest`` bounds an earlier value's age."""
        latest, previous = self._latest, self._previous
        if previous and time.monotonic() - previous.ended > oldest:
            previous = None
        seconds = until - time.monotonic()
        if previous and not previous.error and previous.ended - previous.started > seconds:
            seconds = 0  # This read is likely to outlast the wait too, so the previous one is shown at once.
        is_done = latest.done.wait(max(seconds, 0)) and not latest.is_abandoned
        now, shown = time.monotonic(), latest if is_done else previous
        running_seconds = None if is_done else now - latest.started
        if shown is None:
            return Reading(latest.value, 0, running_seconds, is_partial=True)
        if shown.error:
            raise shown.error.with_traceback(None) if shown is previous else shown.error
        return Reading(shown.value, now - shown.ended, running_seconds, is_partial=False)


class Readings:
    """The latest reads, by key. A quick one is made afresh for each page, and a slow one is shared."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[Hashable, tuple[_Run, _Run | None]] = {}

    def ask(self, key: Hashable, read: Callable[[Publish[T]], T], rest_seconds: float = 0) -> Pending[T]:
        with self._lock:
            latest, previous = self._runs.pop(key, (None, None))
            if latest is None or latest.is_due_again(rest_seconds):
                previous = latest if latest and not latest.is_abandoned else previous
                latest = _Run()
                threading.Thread(target=latest.run, args=[read], name="hermes-web-read", daemon=True).start()
            latest.wanted_at = time.monotonic()
            self._runs[key] = latest, previous
            if len(self._runs) > _MOST_KEPT:
                self._runs.pop(next(iter(self._runs)))[0].is_abandoned = True
            return Pending(latest, previous)

    def forget(self) -> None:
        """After a change, nothing that was read before it is shown."""
        with self._lock:
            for latest, _ in self._runs.values():
                latest.is_abandoned = not latest.done.is_set()
            self._runs.clear()
