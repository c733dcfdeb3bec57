"""What surrounds Celery's tracer in the pool's process, thread or greenlet."""

import contextlib
import functools
import os
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from celery import current_app

from celery_hermes.errors import failure_of
from celery_hermes.extension import hermes_of
from celery_hermes.handler_task import runner_of
from celery_hermes.running.job import Job, Run, current_run
from celery_hermes.worker.priorities import prefer_named_queues
from celery_hermes.worker.task_writes import TaskWrites, WaitInterrupted, with_waiting
from kombu_hermes.message import handled_message
from kombu_hermes.stores.values import Copy, Failure


class Report(NamedTuple):
    """What the pool tells the worker about a run."""

    #: What Celery's tracer returned. None if it raised, or was interrupted.
    result: tuple[int, Any, float] | None
    #: What the task's code raised or, with no ``result``, what the tracer did.
    failure: Failure | None = None
    #: The backend has been told of a failure.
    has_failed: bool = False
    #: The error is in the task's ``throws``.
    is_expected: bool = False
    copies: tuple[Copy, ...] | None = None


def run_pickled(pickled: bytes) -> Report:
    """A pool process that cannot unpickle its job would die of it."""
    try:
        arguments = pickle.loads(pickled)
    except Exception as error:
        return Report(None, failure_of(error))
    return run(*arguments)


def run(trace: Callable[..., Any], arguments: tuple[Any, ...], this_run: Run) -> Report:
    """Never raises an Exception: most pools would tell nobody, and the claim would be held for ever."""
    task = current_app.tasks[arguments[0]]
    wrap_task(task)  # A process that was spawned has not inherited this.
    job = this_run.job
    token, message_token = current_run.set(this_run), handled_message.set(job.message if job else None)
    writes = TaskWrites(task.app, task.backend, arguments[1], is_interruptible=task.acks_late)
    try:
        with writes:
            result = trace(*arguments)
    except WaitInterrupted:
        return Report(None)
    except Exception as error:
        report = Report(None, failure_of(error), writes.has_failed)
    else:
        raised = this_run.error if result[0] else None
        is_expected = raised is not None and isinstance(raised, tuple(task.throws))
        report = Report(
            result,
            None if raised is None else failure_of(raised),
            writes.has_failed,
            is_expected,
            this_run.copies,
        )
    finally:
        current_run.reset(token)
        handled_message.reset(message_token)
    forget_progress(job)
    return report


def forget_progress(job: Job | None) -> None:
    if job and job.progress_path:
        with contextlib.suppress(OSError):
            os.unlink(job.progress_path)


def wrap_task(task: Any) -> None:
    """Mark where the task's own code begins and ends. Outside a delivery the wrappers change nothing."""
    if vars(task).get("is_wrapped_by_hermes") or task.name.startswith("celery."):
        return
    task.is_wrapped_by_hermes = True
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

    return call
