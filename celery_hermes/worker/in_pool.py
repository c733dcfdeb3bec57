"""What surrounds Celery's tracer in the pool's process, thread or greenlet."""

import contextlib
import functools
import os
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from billiard.einfo import ExceptionInfo
from celery import current_app
from celery.exceptions import Reject, Retry

from celery_hermes.directories import fix_before_tasks
from celery_hermes.errors import failure_of
from celery_hermes.extension import hermes_of
from celery_hermes.handler_task import runner_of
from celery_hermes.running.job import Job, Run, current_run
from celery_hermes.running.supervisor import asks_requeue
from celery_hermes.worker.priorities import prefer_named_queues
from celery_hermes.worker.task_writes import RunInterrupted, TaskWrites, with_waiting
from kombu_hermes.message import handled_message
from kombu_hermes.stores.values import Copy, Failure

#: The app of each worker that this process has started. Its forked pool processes serve the last.
worker_apps: list[Any] = []


class Report(NamedTuple):
    """What the pool tells the worker about a run."""

    #: What Celery's tracer returned. None if it raised, or was interrupted.
    result: tuple[int, Any, float] | None
    #: What the task's code raised or, with no ``result``, what the tracer did.
    failure: Failure | None = None
    #: The backend has been told of a failure.
    is_recorded: bool = False
    #: The error is in the task's ``throws``.
    is_expected: bool = False
    copies: tuple[Copy, ...] | None = None


def run_pickled(pickled: bytes) -> tuple[Any, ...]:
    """Returns a Report as a plain tuple, which is several times as quick to pickle."""
    return tuple(_unpickle_and_run(pickled))


def _unpickle_and_run(pickled: bytes) -> Report:
    """A process dies of a job or a report that it cannot unpickle, so both are tried here."""
    try:
        trace, arguments, run_arguments = pickle.loads(pickled)
        # A task may have made another app the current one. A spawned process has inherited none.
        task = (worker_apps[-1] if worker_apps else current_app).tasks[arguments[0]]
    except Exception as error:
        return Report(None, failure_of(error))
    this_run = Run(*run_arguments)
    report = run(task, trace, arguments, this_run)
    if report.result and report.result[0]:
        try:
            pickle.loads(pickle.dumps(report.result))
        except Exception:
            error_raised = this_run.error
            if isinstance(error_raised, Reject):
                return report._replace(result=_rejection(str(error_raised.reason), error_raised.requeue))
            return report._replace(result=None)
    return report


def run(task: Any, trace: Callable[..., Any], arguments: tuple[Any, ...], this_run: Run) -> Report:
    """Never raises an Exception: most pools would tell nobody, and the claim would be held for ever."""
    job, writes = this_run.job, None
    token, message_token = current_run.set(this_run), handled_message.set(job.message if job else None)
    try:
        wrap_task(task)  # A process that was spawned has not inherited this.
        if this_run.limits and not this_run.limits.start(task.app):
            return Report(None)
        with TaskWrites(task.app, task.backend, arguments[1], is_interruptible=task.acks_late) as writes:
            result = trace(*arguments)
        report = _failure_report(task, this_run, writes, result) if result[0] else Report(result)
    except RunInterrupted:
        return Report(None)
    except Reject as error:  # From one of the task's hooks.
        report = Report(_rejection(str(error.reason), error.requeue), failure_of(error))
    except Exception as error:
        report = Report(None, failure_of(error), writes is not None and writes.is_recorded)
    finally:
        current_run.reset(token)
        handled_message.reset(message_token)
    forget_progress(job)
    return report


def _failure_report(task: Any, this_run: Run, writes: TaskWrites, result: tuple[int, Any, float]) -> Report:
    error = writes.error or this_run.error
    has_retry = isinstance(this_run.error, Retry)  # Then the task goes on, whatever a hook raised later.
    is_expected = has_retry or isinstance(error, _as_tuple(task.throws))
    failure = None if error is None else failure_of(error)
    return Report(result, failure, writes.is_recorded, is_expected, this_run.copies)


def _as_tuple(classes: Any) -> tuple[type, ...]:
    return (classes,) if isinstance(classes, type) else tuple(classes)


def _rejection(reason: str, requeue: bool) -> tuple[int, Any, float]:
    """What Celery's tracer returns for a task that raised Reject."""
    try:
        raise Reject(reason, requeue)
    except Reject:
        return 1, ExceptionInfo(internal=True), 0.0


def forget_progress(job: Job | None) -> None:
    if job and job.progress_path:
        with contextlib.suppress(OSError):
            os.unlink(job.progress_path)


def wrap_task(task: Any) -> None:
    """Mark where the task's own code begins and ends. Outside a delivery the wrappers change nothing."""
    if vars(task).get("is_wrapped_by_hermes") or task.name.startswith("celery."):
        return
    task.is_wrapped_by_hermes = True
    fix_before_tasks(task.app)
    prefer_named_queues(task.app)
    task.run = _watched(task, with_waiting(False, task.run))
    task.retry = with_waiting(True, task.retry)
    task.replace = with_waiting(True, task.replace)


def _watched(task: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Celery swallows what a signal's receiver raises, so only a wrapper can keep a task from running."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        this_run, request = current_run.get(), task.request
        if this_run is None or request.called_directly or request.is_eager:
            return function(*args, **kwargs)
        try:
            if this_run.job and not runner_of(task) and (hermes := hermes_of(task.app)):
                plain = functools.partial(function, *args, **kwargs)
                return hermes.supervisor.run_plain_task(task, this_run, this_run.job, plain)
            return function(*args, **kwargs)
        except Exception as error:
            this_run.error = error
            raise
        finally:
            goes_on = this_run.error and (isinstance(this_run.error, Retry) or asks_requeue(this_run.error))
            if this_run.limits and not goes_on:
                this_run.limits.finish(task.app)

    return call
