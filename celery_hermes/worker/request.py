"""Celery's Request, with its acks and rejects passed to Endings."""

from collections.abc import Callable, Mapping
from typing import Any

from celery.worker import state
from celery.worker.request import Request
from kombu.utils.imports import symbol_by_name

from celery_hermes.patches.celery import RepeatsChordParts, RevokeHook
from celery_hermes.running.job import current_run
from celery_hermes.worker.decisions import Verdict
from celery_hermes.worker.endings import Endings
from celery_hermes.worker.task_writes import RunInterrupted
from kombu_hermes.errors import SerializeError

_NO_LIMITS = [None, None]


class EndingRequest(RepeatsChordParts, RevokeHook, Request):  # type: ignore[misc]
    """Settles nothing itself. While its delivery ends, an ack or a reject is only noted as a verdict."""

    endings: Endings
    is_ending = False
    is_terminating = False
    is_cancelled = False
    verdict: Verdict | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        limits = self.time_limits  # Celery uses them unchecked, in the event loop.
        if limits != _NO_LIMITS and not _are_time_limits(limits):
            raise SerializeError("The task's time limit is not a number of seconds")
        # Celery would report a success, and never run the task.
        if not isinstance(self.kwargs, (dict, Mapping)):
            raise SerializeError("The task's keyword arguments are not an object")

    def acknowledge(self) -> None:
        if self.is_ending:
            self.verdict = self.verdict or Verdict.ACK
        elif not self.acknowledged:
            self.endings.ack_early(self)
        self.acknowledged: bool = True

    def reject(self, requeue: bool = False) -> None:
        if self.is_ending:
            self.verdict = self.verdict or (Verdict.REQUEUE if requeue else Verdict.REJECT)
        elif requeue:
            self.endings.give_back(self.message)
        else:
            self.endings.give_up(self.message, None, self)
        self.acknowledged = True

    def revoked(self) -> bool:
        """The pool's queue calls this too, where an error would cost a process or end the worker."""
        try:
            return bool(super().revoked())
        except Exception as error:
            self.endings.give_up(self.message, error, self)
            return True

    def terminate(self, *args: Any, **kwargs: Any) -> None:
        self.is_terminating = True
        super().terminate(*args, **kwargs)

    def cancel(self, *args: Any, **kwargs: Any) -> None:
        """A pool that cannot stop a task raises, which would end the worker or fail the task."""
        self.is_cancelled = True
        try:
            super().cancel(*args, **kwargs)
        except NotImplementedError:
            if current_run.get():  # In the solo pool, the handler of a signal runs inside the task.
                state.should_terminate = True  # Celery 5.5 would set this only if the handler returned.
                raise RunInterrupted from None

    def on_revoked(self, announce: Callable[[], None]) -> None:
        self.endings.after_revoke(self, announce)


def _are_time_limits(limits: object) -> bool:
    return isinstance(limits, (list, tuple)) and len(limits) == 2 and all(map(_is_time_limit, limits))


def _is_time_limit(value: object) -> bool:
    return (
        value is None
        or (isinstance(value, float) and value >= 0)
        or (isinstance(value, int) and 0 <= value < 2**63)
    )


def request_class(task: Any, endings: Endings) -> type:
    """A subclass of the task's own Request class, which may be given by name."""
    own = symbol_by_name(task.Request)
    if vars(own).get("endings") is endings:
        return own  # type: ignore[no-any-return]
    if issubclass(own, EndingRequest):  # An earlier worker in this process made this class.
        return type(own.__name__, (own,), {"endings": endings})
    return type(
        own.__name__, (EndingRequest,) if own is Request else (own, EndingRequest), {"endings": endings}
    )
