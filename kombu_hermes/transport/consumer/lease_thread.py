"""The thread that keeps leases alive while the consuming thread is busy with a task."""

import weakref
from collections.abc import Callable

from kombu_hermes import native

_FIRST_PAUSE = 0.05  # Most reply consumers are gone by then, and so cost the store nothing.
_STOP_SECONDS = 5.0


class LeaseThread:
    """Calls a method again and again. It is a native thread: timers and greenlets stop during a solo task.

    It refers to the method weakly, so that a connection which is dropped without closing ends its thread.
    The method may return the seconds until its next call, in place of ``seconds``.
    """

    def __init__(self, tick: Callable[[], float | None], seconds: float, on_end: Callable[[], None]) -> None:
        self._tick = weakref.WeakMethod(tick)
        self._seconds = seconds
        self._on_end = on_end
        self._running, self._finished = native.lock(), native.lock()
        self._running.acquire()
        self._finished.acquire()
        native.original("_thread", "start_new_thread")(self._run, ())

    def stop(self) -> None:
        self._running.release()
        self._finished.acquire(timeout=_STOP_SECONDS)

    def _run(self) -> None:
        pause: float | None = _FIRST_PAUSE
        try:
            while pause and not self._running.acquire(timeout=pause):
                pause = self._tick_if_alive()
        finally:
            self._on_end()
            self._finished.release()

    def _tick_if_alive(self) -> float | None:
        """The pause until the next call, or None if the method's object has gone."""
        tick = self._tick()
        return None if tick is None else tick() or self._seconds
