"""What Celery writes on a task's behalf: its result, its retry, and the next steps of its canvas.

The task has run by then, so a write that fails would lose work. These writes wait for the store instead.
What the task's own code sends still raises, as it does outside a worker.
"""

import errno
import functools
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from kombu.exceptions import OperationalError

from celery_hermes.patches.celery import wait_for_chord_reservation
from celery_hermes.worker.redis_chords import wait_while_joining
from celery_hermes.worker.shutdown import is_stopping
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import HermesError, StoreError, is_temporary

T = TypeVar("T")

#: How long a write waits when the store needs a repair. For room or a connection, it waits without limit.
REPAIR_SECONDS = 30.0
#: How long a write waits although the worker is stopping.
_SHUTDOWN_SECONDS = 3.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0

_BACKEND_WRITES = ("store_result", "on_chord_part_return", "apply_chord", "set_chord_size", "save_group")
#: What Redis and SQL servers say when they cannot take a write for now.
_NO_ROOM = re.compile(r"'maxmemory'|MISCONF|read only replica|disk is full|No space left")
#: What SQL drivers say of a server that is away or busy. Celery would retry every SQL error.
_SQL_OUTAGE = re.compile(r"connect|gone away|locked|[Dd]eadlock|starting up|shutting down")

_current: ContextVar["TaskWrites | None"] = ContextVar("task_writes", default=None)
_errors = ErrorLog()


class RunInterrupted(BaseException):
    """The worker is stopping. This is no Exception, since Celery would record one as the task's failure."""


class TaskWrites:
    """The writes for one delivery. Within its ``with`` block they wait, and its failure is recorded once."""

    def __init__(
        self, app: Any, backend: Any, task_id: str, *, is_interruptible: bool, is_recorded: bool = False
    ) -> None:
        self.task_id = task_id
        #: Whether ``mark_as_failure`` has been called for the task, which also calls its errbacks.
        self.is_recorded = is_recorded
        #: The error that it was called with.
        self.error: BaseException | None = None
        self.stored = 0
        self.waits = True
        self._is_interruptible = is_interruptible
        self._backend = backend
        _install(app, backend)

    def __enter__(self) -> "TaskWrites":
        self._token = _current.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        _current.reset(self._token)

    def until_stored(self, write: Callable[[], T]) -> T:
        """Call ``write`` until the store takes it. Raises its error if that cannot be expected."""
        # A nested write sends a chord's body. Some backends have deleted the chord by then, so a second
        # delivery could not send it again, and a shutdown must not interrupt it.
        is_interruptible, self._is_interruptible = self._is_interruptible, False
        started = time.monotonic()
        pause, repair_by = _FIRST_PAUSE, started + REPAIR_SECONDS
        try:
            while True:
                try:
                    value = write()
                except Exception as error:
                    if self._is_temporary(error):
                        repair_by = time.monotonic() + REPAIR_SECONDS
                    elif not isinstance(error, StoreError) or time.monotonic() >= repair_by:
                        raise
                    if is_interruptible and is_stopping() and time.monotonic() > started + _SHUTDOWN_SECONDS:
                        raise RunInterrupted from error
                    _log(error)
                else:
                    self.stored += 1
                    return value
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            self._is_interruptible = is_interruptible

    def _is_temporary(self, error: BaseException) -> bool:
        if isinstance(error, HermesError):
            return is_temporary(error)
        if (driver_error := getattr(error, "orig", None)) is not None:  # SQLAlchemy's text quotes the values.
            is_operational = type(error).__name__ in ("OperationalError", "InterfaceError")
            return is_operational and any(each.search(str(driver_error)) for each in (_NO_ROOM, _SQL_OUTAGE))
        return (
            isinstance(error, (OperationalError, ConnectionError))
            or (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT))
            or bool(self._backend.exception_safe_to_retry(error) or _NO_ROOM.search(str(error)))
            or (error.__cause__ is not None and self._is_temporary(error.__cause__))
        )


def with_waiting(waits: bool, function: Callable[..., T]) -> Callable[..., T]:
    """Wrap a function so that the writes made inside it wait, or do not."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        if (writes := _current.get()) is None:
            return function(*args, **kwargs)
        before, writes.waits = writes.waits, waits
        try:
            return function(*args, **kwargs)
        finally:
            writes.waits = before

    return call


def _install(app: Any, backend: Any) -> None:
    """Wrap the instances, since each thread has a backend of its own. Outside a delivery nothing changes."""
    if "mark_as_failure" not in vars(backend):
        if getattr(backend, "redis", None):
            wait_while_joining(backend, _waiting)
            wait_for_chord_reservation(backend)
        for name in _BACKEND_WRITES:
            setattr(backend, name, _waiting(getattr(backend, name)))
        backend.mark_as_failure = _once(backend.mark_as_failure)
    if not vars(app).get("waits_for_store"):
        app.send_task, app.waits_for_store = _waiting(app.send_task), True


def _waiting(write: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(write)
    def call(*args: Any, **kwargs: Any) -> T:
        if (writes := _current.get()) is None or not writes.waits:
            return write(*args, **kwargs)
        return writes.until_stored(lambda: write(*args, **kwargs))

    return call


def _once(mark_as_failure: Callable[..., object]) -> Callable[..., object]:
    """Celery records a time limit twice, and would call the errbacks each time."""

    @functools.wraps(mark_as_failure)
    def call(task_id: str, exc: BaseException, *args: Any, **kwargs: Any) -> object:
        writes = _current.get()
        if writes is None or not writes.waits or task_id != writes.task_id:
            return mark_as_failure(task_id, exc, *args, **kwargs)
        if writes.is_recorded:
            return None
        writes.is_recorded, writes.error, stored = True, exc, writes.stored
        try:
            return mark_as_failure(task_id, exc, *args, **kwargs)
        except BaseException:
            # The errbacks come after the result, so they have not run if it is still to be stored.
            writes.is_recorded = writes.stored > stored or not kwargs.get("store_result", True)
            raise

    return call


def _log(error: Exception) -> None:
    # Another library's error may quote the value that it could not write.
    is_safe = isinstance(error, (HermesError, OperationalError))
    _errors.log(
        error if is_safe else StoreError(f"Cannot write to the result backend: {type(error).__name__}")
    )
