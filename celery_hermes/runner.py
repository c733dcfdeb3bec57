"""Runs a message's handlers, and stores the retries and failures that follow."""

import copy
import dataclasses
import functools
import inspect
import logging
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from celery.exceptions import Ignore, Reject, Retry

from celery_hermes.errors import FailureStored, HandlerFailed, describe
from celery_hermes.handlers import Handler
from celery_hermes.job import Job
from celery_hermes.oversight import Run
from kombu_hermes.emitter import log_event
from kombu_hermes.errors import SerializeError, StoreError
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.message import Message
from kombu_hermes.stores.values import Failure

if TYPE_CHECKING:
    from celery_hermes.extension import Hermes

logger = logging.getLogger("celery_hermes")

#: How long a pool process waits for the store to take a retry, before it gives the message back to run again.
_PATIENCE_SECONDS = 30.0


@dataclass
class Outcome:
    handler: str
    value: Any = None
    error: Exception | None = None
    delay: float | None = None  # Before the retry, if there is to be one.


def run_eagerly(hermes: "Hermes", message: Message, priority: int | None) -> Any:
    """As with Celery's eager tasks, a retry follows at once."""
    if hermes.hooks.discards(message):
        raise Ignore
    outcomes = []
    for handler in hermes.handlers.of(message.type):
        attempt = message
        while (
            outcome := _call(hermes, handler, copy.deepcopy(attempt), priority, JobPolicy())
        ).delay is not None:
            attempt = dataclasses.replace(attempt, retries=attempt.retries + 1)
        outcomes.append(outcome)
    if errors := [each.error for each in outcomes if each.error]:
        raise errors[0]
    return _value(outcomes)


def run_delivery(hermes: "Hermes", task: Any, request: Any, killed_by: Exception | None = None) -> Any:
    """With ``killed_by``, the worker records that error for handlers whose process it has had to kill."""
    job = Job(hermes.broker, task.name, request)
    registered = {each.name: each for each in hermes.handlers.of(task.name)}
    names = job.handler_names or list(registered)
    most_retries = max((registered[name].max_retries for name in names if name in registered), default=0)
    run, policy = Run(hermes, task, request, job, most_retries), job.policy
    if run.retries_left is not None:
        policy = dataclasses.replace(
            policy, max_retries=job.message.retries + run.retries_left, retry_until=None
        )
    outcomes: list[Outcome] = []
    try:
        for name in names:
            if handler := registered.get(name):
                message = job.fresh_message() if outcomes else job.message
                outcomes.append(_call(hermes, handler, message, job.priority, policy, killed_by))
            else:
                outcomes.append(Outcome(name, error=HandlerFailed("It is no longer registered")))
        if any(each.error for each in outcomes):
            is_sole = len(registered) == 1 and job.handler_names is None
            raise _store_setbacks(job, outcomes, is_sole, patience=0 if killed_by else _PATIENCE_SECONDS)
    except Exception as error:
        cause = error.exc if isinstance(error, Retry) else error
        run.finish(describe(cause), will_retry=isinstance(error, Retry) or _asks_requeue(error))
        raise
    run.finish()
    return _value(outcomes)


def _call(
    hermes: "Hermes",
    handler: Handler,
    message: Message,
    priority: int | None,
    policy: JobPolicy,
    killed_by: Exception | None = None,
) -> Outcome:
    def log(level: int, event: str, detail: str = "") -> None:
        log_event(logger, level, event, message, priority, f"handler={handler.name} {detail}".rstrip())

    outcome = Outcome(handler.name, error=killed_by)
    if killed_by is None:
        log(logging.INFO, "start")
        try:
            outcome.value = _finished(handler.function(message))
        except Ignore:
            pass
        except Exception as error:
            if _asks_requeue(error):
                raise
            outcome.error = error
    if outcome.error is not None:
        hermes.hooks.report(message, outcome.error)
        if not isinstance(outcome.error, Reject):
            try:
                outcome.delay = handler.delay_before_retry(message, outcome.error, policy)
            except Exception:
                logger.exception("The can_retry or retry_delay of %s raised: there is no retry", handler.name)
    elif outcome.value is False:
        outcome.error = HandlerFailed("The handler returned False")
    if outcome.error is None:
        log(logging.INFO, "end")
    elif outcome.delay is None:
        log(logging.ERROR, "failure", f"error={type(outcome.error).__name__}")
    else:
        log(logging.WARNING, "retry", f"error={type(outcome.error).__name__} delay={outcome.delay:g}s")
    return outcome


def _finished(value: Any) -> Any:
    """A decorator can hide an async function or a generator from the check at registration."""
    if inspect.iscoroutine(value):
        value.close()
    elif not (inspect.isgenerator(value) or inspect.isasyncgen(value)):
        return value
    raise HandlerFailed("The handler returned a coroutine or a generator, whose code has not run")


def _store_setbacks(job: Job, outcomes: list[Outcome], is_sole: bool, patience: float) -> Exception:
    """Return the exception that tells Celery, and the worker, what became of the message."""
    retry: Exception | None = None
    errors: dict[str, Exception] = {}
    for each in outcomes:
        if each.error and each.delay is not None:
            try:
                _insist(
                    functools.partial(job.store_retry, each.delay, None if is_sole else [each.handler]),
                    patience,
                )
                retry = retry or Retry(exc=each.error, when=each.delay)
            except SerializeError as error:
                errors[each.handler] = HandlerFailed(f"{describe(each.error)}. It cannot be retried: {error}")
                errors[each.handler].__cause__ = each.error
        elif each.error:
            errors[each.handler] = each.error
    if is_sole and job.is_envelope and errors:
        return next(iter(errors.values()))  # The worker moves the original itself, atomically.
    if not errors and retry:
        return retry
    reason = "; ".join(f"{name}: {describe(error)}" for name, error in errors.items())
    failure = Failure(
        reason, "\n".join("".join(traceback.format_exception(each)) for each in errors.values())
    )
    names = job.handler_names if len(errors) == len(outcomes) else list(errors)
    _insist(functools.partial(job.store_failure, failure, names), patience)
    return retry or FailureStored(reason)


def _insist(write: Callable[[], None], patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            return write()
        except StoreError as error:
            if time.monotonic() >= deadline:
                raise Reject(str(error), requeue=True) from None
            logger.error("%s (trying again)", error)
            time.sleep(1)


def _asks_requeue(error: Exception) -> bool:
    return isinstance(error, Reject) and bool(error.requeue)


def _value(outcomes: list[Outcome]) -> Any:
    return outcomes[0].value if len(outcomes) == 1 else [each.value for each in outcomes]
