"""The thread that keeps leases alive while the consuming thread is busy with a task."""

import weakref
from collections.abc import Callable

from kombu_hermes import native

_FIRST_PAUSE = 0.05  # Most reply consumers are gone by then, and so cost the store nothing.
_STOP_SECONDS = 5.0


class LeaseThread:
    """Calls a method again and again. It is a native thread: timers and greenlets stop during a solo task.

    It refers to the method weakly, so that a connection which is dropped without closing ends its thread.
    """

    def __init__(self, tick: Callable[[], None], seconds: float, on_end: Callable[[], None]) -> None:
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
        pause = _FIRST_PAUSE
        try:
            while not self._running.acquire(timeout=pause) and self._tick_if_alive():
                pause = self._seconds
        finally:
            self._on_end()
            self._finished.release()

    def _tick_if_alive(self) -> bool:
        if tick := self._tick():
            tick()
        return tick is not None
