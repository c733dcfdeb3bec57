"""Calls a message's handlers."""

import contextlib
import copy
import dataclasses
import inspect
import logging
from collections.abc import Callable
from typing import Any

from celery.exceptions import Ignore, Reject, Retry

from celery_hermes.errors import HandlerFailed, PayloadError
from celery_hermes.event_loops import awaited
from celery_hermes.handlers import Handler, Handlers
from celery_hermes.running.job import Job, Run
from celery_hermes.running.outcomes import HandlerOutcome, after_failure, note_progress, read_progress
from celery_hermes.running.supervisor import Supervisor, asks_requeue
from kombu_hermes.emitter import log_event
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.message import Message

logger = logging.getLogger("celery_hermes")


class HandlerRunner:
    """Runs one app's handlers. It raises what Celery should see, and notes any copies on the Run."""

    def __init__(self, handlers: Handlers, supervisor: Supervisor) -> None:
        self._handlers = handlers
        self._supervisor = supervisor

    def names_for(self, job: Job) -> list[str]:
        return job.handler_names or [each.name for each in self._handlers.of(job.message.type)]

    def run_eagerly(self, message: Message, priority: int | None) -> Any:
        """As with Celery's eager tasks, a retry follows at once."""
        if self._supervisor.hooks.discards(message):
            raise Ignore
        outcomes = []
        for handler in self._handlers.of(message.type):
            attempt = message
            while (
                outcome := self._call(handler, copy.deepcopy(attempt), priority, JobPolicy())
            ).delay is not None:
                attempt = dataclasses.replace(attempt, retries=attempt.retries + 1)
            outcomes.append(outcome)
        if errors := [each.error for each in outcomes if each.error]:
            raise errors[0]
        return _value(outcomes)

    def run(self, task: Any, run: Run, job: Job) -> Any:
        copier = self._supervisor.copier(job, task.request)
        self._supervisor.skip_if_discarded(task, task.request, job, copier)

        def call_each(registered: dict[str, Handler], policy: JobPolicy) -> list[HandlerOutcome]:
            outcomes: list[HandlerOutcome] = []
            for name in self.names_for(job):
                if handler := registered.get(name):
                    message = copier.fresh_message() if outcomes else copier.first_message()
                    outcomes.append(self._call(handler, message, job.priority, policy))
                else:
                    outcomes.append(HandlerOutcome(name).fail(HandlerFailed("It is no longer registered")))
                if job.progress_path:
                    note_progress(job.progress_path, outcomes[-1])
            return outcomes

        return self._conclude(task, task.request, run, job, call_each)

    def blame_for_time_limit(self, task: Any, request: Any, run: Run, job: Job, error: Exception) -> None:
        """Raise what ``run`` would have, had the handler that was killed raised ``error`` instead."""

        def blame_running(registered: dict[str, Handler], policy: JobPolicy) -> list[HandlerOutcome]:
            outcomes = read_progress(job.progress_path) if job.progress_path else []
            for name in self.names_for(job)[len(outcomes) :][:1]:
                outcomes.append(HandlerOutcome(name).fail(error))
                if handler := registered.get(name):
                    message = self._supervisor.copier(job, request).fresh_message()
                    self._judge(handler, outcomes[-1], message, job.priority, policy)
            if not any(each.error for each in outcomes):  # The limit struck while Celery stored the result.
                raise error
            return outcomes

        self._conclude(task, request, run, job, blame_running)

    def _conclude(
        self,
        task: Any,
        request: Any,
        run: Run,
        job: Job,
        get_outcomes: Callable[[dict[str, Handler], JobPolicy], list[HandlerOutcome]],
    ) -> Any:
        registered = {each.name: each for each in self._handlers.of(task.name)}
        names, copier = self.names_for(job), self._supervisor.copier(job, request)

        def attempt(retries_left: float | None) -> Any:
            policy = job.policy
            if retries_left is not None:
                policy = dataclasses.replace(
                    policy, max_retries=job.message.retries + retries_left, retry_until=None
                )
            outcomes = get_outcomes(registered, policy)
            if not any(each.error for each in outcomes):
                return _value(outcomes)
            is_sole = len(registered) == 1 and job.handler_names is None
            error, run.copies = after_failure(
                outcomes, copier, job.handler_names, is_sole=is_sole, waiting=names[len(outcomes) :]
            )
            raise error

        most_retries = max((registered[name].max_retries for name in names if name in registered), default=0)
        return self._supervisor.record(task, request, job, copier, most_retries, attempt)

    def _call(
        self, handler: Handler, message: Message, priority: int | None, policy: JobPolicy
    ) -> HandlerOutcome:
        log_event(logger, logging.INFO, "start", message, priority, f"handler={handler.name}")
        outcome = HandlerOutcome(handler.name)
        try:
            with self._supervisor.withholding(message) if handler.is_shadow else contextlib.nullcontext():
                outcome.value = _finished(handler.function(handler.typed(message)))
        except Ignore:
            pass
        except Retry as error:  # Celery would take it for a retry that has been sent.
            failed = HandlerFailed(
                "The handler raised Celery's Retry, as a task that it called directly does"
            )
            failed.__cause__ = error
            outcome.fail(failed)
        except Exception as error:
            if asks_requeue(error) and not handler.is_shadow:
                raise
            outcome.fail(error)
        self._judge(handler, outcome, message, priority, policy)
        return outcome

    def _judge(
        self,
        handler: Handler,
        outcome: HandlerOutcome,
        message: Message,
        priority: int | None,
        policy: JobPolicy,
    ) -> None:
        """Report an error to the hooks, decide on a retry, and log the end."""
        if outcome.error is not None:
            if not handler.is_shadow:
                self._supervisor.hooks.report(message, outcome.error)
            if not isinstance(outcome.error, (Reject, PayloadError)):
                try:
                    outcome.delay = handler.delay_before_retry(message, outcome.error, policy)
                except Exception:
                    logger.exception(
                        "The can_retry or retry_delay of %s raised: there is no retry", handler.name
                    )
        elif outcome.value is False:
            outcome.fail(HandlerFailed("The handler returned False"))
        level, event, detail = logging.INFO, "end", f"handler={handler.name}"
        if outcome.error is not None:
            level, event = logging.ERROR, "failure"
            detail += f" error={type(outcome.error).__name__}"
        if outcome.delay is not None:
            level, event = logging.WARNING, "retry"
            detail += f" delay={outcome.delay:g}s"
        log_event(logger, level, event, message, priority, detail)


def _finished(value: Any) -> Any:
    """This goes by the value, since a decorator can hide what kind of function a handler is."""
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise HandlerFailed("The handler returned a generator, whose code has not run")
    return awaited(value)


def _value(outcomes: list[HandlerOutcome]) -> Any:
    return outcomes[0].value if len(outcomes) == 1 else [each.value for each in outcomes]
