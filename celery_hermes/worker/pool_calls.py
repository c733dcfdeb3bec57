"""Sends a request to the pool, and passes on every way in which the pool reports back."""

import dataclasses
import functools
import logging
import os
import pickle
import secrets
import tempfile
from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.concurrency import prefork
from celery.exceptions import TaskRevokedError

from celery_hermes.handler_task import runner_of
from celery_hermes.running.job import HANDLERS_KEY, Job, Run
from celery_hermes.worker import in_pool
from celery_hermes.worker.endings import Endings
from celery_hermes.worker.limiter import Limiter
from celery_hermes.worker.request import EndingRequest
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.options import Options, lane_of
from kombu_hermes.transport.codec.shapes import OPAQUE_CALL, shape_of

logger = logging.getLogger("celery_hermes")


class PoolCalls:
    """Takes the place of the pool's ``apply_async``, the one call through which every request runs."""

    def __init__(
        self, pool: Any, endings: Endings, limiter: Limiter, options: Options, *, watches_plain_tasks: bool
    ) -> None:
        self._apply_async = pool.apply_async
        self._has_processes = isinstance(pool, prefork.TaskPool)
        self._has_time_limit = bool(pool.options.get("timeout"))
        self._endings = endings
        self._limiter = limiter
        self._options = options
        self._watches_plain_tasks = watches_plain_tasks

    def apply_async(
        self, target: Callable[..., Any], args: Any = None, kwargs: Any = None, **options: Any
    ) -> Any:
        request = getattr(options.get("accept_callback"), "__self__", None)
        if not isinstance(request, EndingRequest) or kwargs:  # Another library has its own use for the pool.
            return self._apply_async(target, args, kwargs, **options)
        job = self._job(request, bool(self._has_time_limit or options.get("timeout")))
        # The arguments of a Run. A tuple is several times as quick to pickle.
        run = (job, self._options.priority_of(request.message.queue), self._limiter.run_of(request.message))
        options.update(
            accept_callback=functools.partial(_accept, request),
            callback=functools.partial(self._on_return, request, job),
            error_callback=functools.partial(self._endings.after_crash, request, job),
            timeout_callback=functools.partial(self._on_timeout, request, job),
        )
        if not self._has_processes:
            return self._apply_async(in_pool.run, (request.task, target, args, Run(*run)), **options)
        try:
            pickled = pickle.dumps((target, _without_repeated_arguments(*args), run), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            self._endings.give_up(request.message, error, request)
            # This is the only error after which Celery frees the pool's slot.
            raise TaskRevokedError(request.id) from None
        return self._apply_async(in_pool.run_pickled, (pickled,), **options)

    def _on_return(self, request: EndingRequest, job: Job | None, value: Any) -> None:
        if isinstance(value, tuple if self._has_processes else in_pool.Report):
            self._endings.after_run(request, in_pool.Report(*value))
        elif isinstance(value, ExceptionInfo):  # A task in this process raised SystemExit or the like.
            self._endings.after_crash(request, job, value)
        elif not request.is_terminating:  # Its greenlet was killed, and not for a revoke.
            self._endings.after_run(request, in_pool.Report(None))

    def _on_timeout(self, request: EndingRequest, job: Job | None, soft: bool, timeout: float) -> None:
        if soft:
            request.on_timeout(soft, timeout)
        else:
            self._endings.after_time_limit(request, job, timeout)

    def _job(self, request: EndingRequest, has_time_limit: bool) -> Job | None:
        runner = runner_of(request.task)
        if not (runner or self._watches_plain_tasks or request.message.envelope.policy):
            return None
        delivery = request.message
        envelope, priority = delivery.envelope, delivery.properties["priority"]
        message, names = envelope.message, (envelope.extension or {}).get(HANDLERS_KEY)
        is_protocol_1 = "task" not in delivery.headers
        if is_protocol_1:
            message = dataclasses.replace(message, type=request.type, id=request.id)
        is_private = self._options.priority_of(delivery.queue) is None
        is_packed = shape_of(envelope) == OPAQUE_CALL and (is_private or message.payload is None)
        job = Job(
            delivery.queue,
            delivery.raw,
            message,
            priority,
            lane_of(priority) if is_private else 0,
            envelope.policy or JobPolicy(),
            [str(name) for name in names] if names and isinstance(names, list) else None,
            is_opaque=is_protocol_1 or is_packed,
        )
        if runner and has_time_limit and len(runner.names_for(job)) > 1:
            job.progress_path = os.path.join(tempfile.gettempdir(), f"celery-hermes-{secrets.token_hex(16)}")
        return job


def _accept(request: EndingRequest, *args: Any) -> None:
    try:
        request.on_accepted(*args)
    except Exception:  # The pool would drop the task, and tell nobody.
        logger.exception("Request.on_accepted raised")


def _without_repeated_arguments(name: str, id: str, fields: dict[str, Any], *body: Any) -> tuple[Any, ...]:
    """The tracer takes the arguments from the body. Pickling them too is slow, and fails on deep ones."""
    return (name, id, fields | {"args": None, "kwargs": None}, *body)
