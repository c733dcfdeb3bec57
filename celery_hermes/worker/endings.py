"""The one place where a delivery ends.

Each ending takes the same three steps: Celery's Request is told what happened, the backend is told of a
failure that nobody has recorded, and then the claim is settled. So after a crash in between, the message is
delivered again, and never lies in failed with a result that is still PENDING.

An ending that may call the app's code or wait for the backend runs in a thread, never in the event loop.
"""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery import signals
from celery.exceptions import Ignore, NotRegistered, Reject, Retry, TimeLimitExceeded
from celery.worker import state

from celery_hermes.errors import TaskAbandoned, describe, failure_of
from celery_hermes.extension import hermes_of
from celery_hermes.handler_task import runner_of
from celery_hermes.running.job import Job, Run
from celery_hermes.running.supervisor import asks_requeue
from celery_hermes.worker import failed_results
from celery_hermes.worker.decisions import EndKind, Facts, Verdict, decide
from celery_hermes.worker.forking import delay_forks
from celery_hermes.worker.in_pool import Report, forget_progress
from celery_hermes.worker.task_writes import RunInterrupted, TaskWrites
from kombu_hermes.emitter import log_event
from kombu_hermes.errors import StoreError, fingerprint
from kombu_hermes.options import Options, lane_of
from kombu_hermes.stores.values import Copy, Failure, Item
from kombu_hermes.transport.consumer.delivery import Delivery
from kombu_hermes.transport.consumer.settlements import (
    ACK,
    RELEASE,
    Fail,
    Forward,
    Release,
    Replace,
    Settlement,
)
from kombu_hermes.transport.routing import revokes

logger = logging.getLogger("celery_hermes")

#: Told of each delivery that has ended: how, and the seconds for which it ran, if that is known.
OnEnd = Callable[[Delivery, EndKind, float | None], None]

_THREADS = 16
_INTERRUPTED = "It was interrupted, and had been acked before it ran. Set acks_late to have it run again"


class Endings:
    """Ends each delivery of one worker, exactly once. Any thread may call it."""

    def __init__(self, consumer: Any, options: Options, on_end: OnEnd) -> None:
        self._on_end = on_end
        self._consumer = consumer
        self._app = consumer.app
        self._options = options
        self._threads = ThreadPoolExecutor(_THREADS, "hermes-ending")

    def close(self) -> None:
        """Wait for the endings under way."""
        self._threads.shutdown()

    # Before a task runs

    def give_back(self, delivery: Delivery) -> None:
        self.put_aside(delivery, RELEASE)

    def put_aside(self, delivery: Delivery, settlement: Settlement) -> None:
        """The message is to come again later, and nobody need be told."""
        if delivery.begin_ending():
            self._settle(delivery, settlement)

    def forward(self, delivery: Delivery, queue: str) -> None:
        if delivery.begin_ending():
            self._settle(delivery, Forward(queue))
            self._on_end(delivery, EndKind.FORWARDED, None)

    def skip(self, delivery: Delivery) -> None:
        if delivery.begin_ending():
            self._settle(delivery, ACK)
            self._on_end(delivery, EndKind.SKIPPED, None)

    def give_up(self, delivery: Delivery, error: Exception | None, request: Any = None) -> None:
        """The message cannot be run. This replaces Celery's refusals, which log the body and may drop it."""
        if delivery.begin_ending():
            if request is not None:
                state.task_ready(request)
            self._in_thread(delivery, self._give_up, delivery, error)

    def ack_early(self, request: Any) -> None:
        """The task's ending is still to come. Should it fail, a copy of its message goes to failed."""
        request.message.settle(ACK)
        self._restore_prefetch(request)

    # Once Celery has a request for it

    def after_revoke(self, request: Any, announce: Callable[[], None]) -> None:
        if self._begin(request):
            self._in_thread(request.message, self._end_revoked, request, announce)
        elif request.is_ending and request.verdict is None:
            announce()  # We are ending a task whose process was terminated, which Celery records as revoked.

    def after_run(self, request: Any, report: Report) -> None:
        if report.result is None:
            is_interrupted, failure = report.failure is None, report.failure or Failure(_INTERRUPTED)
            facts = Facts(TaskAbandoned(failure.reason), failure, is_recorded=report.is_recorded)
            facts.is_interrupted, facts.is_abandoned = is_interrupted, not is_interrupted
            if self._begin(request):
                self._in_thread(request.message, self._end, request, facts, lambda: None)
        elif report.result[0]:
            self._after_error(request, report, report.result)
        elif request.message.begin_ending():
            self._end_in_success(request, report.result)

    def _after_error(self, request: Any, report: Report, result: tuple[int, Any, float]) -> None:
        error = _error_in(result[1])
        failure = report.failure or Failure(describe(error), result[1].traceback)
        facts = Facts(error, failure, report.copies, report.is_recorded, report.is_expected)
        tell_celery = functools.partial(request.on_success, result)  # Celery's name for any return.
        if not self._begin(request):
            return
        if isinstance(error, Reject):  # Its result is still to be written.
            self._in_thread(request.message, self._end, request, facts, tell_celery)
        else:
            self._always_settling(request.message, self._end, request, facts, tell_celery)

    def after_crash(self, request: Any, job: Job | None, info: Any) -> None:
        error = _error_in(info)
        if isinstance(error, TimeLimitExceeded):
            self.after_time_limit(request, job, error.args[0], info)
        elif self._begin(request):
            forget_progress(job)
            facts = Facts(error, Failure(describe(error), info.traceback), is_crash=True)
            facts.job, facts.is_cancelled = job, request.is_cancelled
            self._in_thread(request.message, self._end, request, facts, lambda: request.on_failure(info))

    def after_time_limit(self, request: Any, job: Job | None, seconds: float, info: Any = None) -> None:
        """prefork reports a time limit twice, with ``info`` and then without. The first report ends it."""
        if self._begin(request):
            self._in_thread(request.message, self._end_time_limit, request, job, seconds, info)

    # The steps

    def _begin(self, request: Any) -> bool:
        if not request.message.begin_ending():
            return False
        request.is_ending = True
        state.task_ready(request)  # Its process is free now, however long the ending takes.
        return True

    def _end_in_success(self, request: Any, result: tuple[int, Any, float]) -> None:
        """Nearly every task ends here, and there is nothing to record or decide."""
        request.is_ending = True
        try:
            request.on_success(result)
        finally:
            if not request.message.acknowledged:
                request.message.settle(ACK)
                self._restore_prefetch(request)
        self._on_end(request.message, EndKind.DONE, result[2])

    def _give_up(self, delivery: Delivery, error: Exception | None) -> None:
        message, consumer = delivery.envelope.message, self._consumer
        reason = f"{failed_results.reason_for(error)} ({fingerprint(delivery.raw)})"
        log_event(logger, logging.ERROR, "failure", message, delivery.properties["priority"], reason)
        task, result_error = self._app.tasks.get(message.type), failed_results.result_error(error)
        if failed_results.has_result(delivery, task):
            with self._writes(delivery, task, message.id):
                failed_results.record_failure(self._app, delivery, task, result_error, None)
        self._settle(delivery, Fail(Failure(reason)))
        self._on_end(delivery, EndKind.FAILED, None)
        if consumer.event_dispatcher:
            consumer.event_dispatcher.send("task-failed", uuid=message.id, exception=repr(result_error))
        details = {"sender": consumer, "message": delivery, "exc": error}
        if isinstance(error, NotRegistered):
            signals.task_unknown.send(name=message.type, id=message.id, **details)
        else:
            signals.task_rejected.send(**details)

    def _end_revoked(self, request: Any, announce: Callable[[], None]) -> None:
        self._end(request, Facts(), announce)
        if request.message.revoked:
            with contextlib.suppress(StoreError):  # The lease thread's sweep would remove it later.
                revokes.forget(request.message.channel.broker.records, request.id)

    def _end_time_limit(self, request: Any, job: Job | None, seconds: float, info: Any) -> None:
        task, error = request.task, TimeLimitExceeded(seconds)
        facts = Facts(error, Failure(describe(error)), job=None if runner_of(task) else job)
        context = failed_results.context_of(request.message)
        if job and (runner := runner_of(task)):
            run, context.hostname = Run(job), request.hostname
            try:
                with self._writes(request.message, task, request.id):
                    runner.blame_for_time_limit(task, context, run, job, error)
            except Exception as raised:
                # Unless the message fails for good, Celery must not record the failure that it sees.
                goes_on = isinstance(raised, (Retry, Ignore, Reject))
                facts = Facts(raised, failure_of(raised), run.copies, is_recorded=goes_on)
                request.verdict = Verdict.REQUEUE if asks_requeue(raised) else Verdict.ACK
            forget_progress(job)

        def tell_celery() -> None:
            if info is not None:
                request.on_failure(info)
            request.on_timeout(False, seconds)
            if isinstance(facts.error, Retry) and request.store_errors:
                task.backend.mark_as_retry(request.id, error, request=context)

        self._end(request, facts, tell_celery)

    def _end(self, request: Any, facts: Facts, tell_celery: Callable[[], object]) -> None:
        delivery, task = request.message, request.task
        facts.is_acked, facts.is_transient = delivery.acknowledged, delivery.is_transient
        with self._writes(delivery, task, request.id, facts.is_recorded) as writes:
            try:
                tell_celery()
            except MemoryError:  # Celery raises the task's own again, which would stop the worker.
                pass
            except Exception:
                logger.exception("Celery could not record the end of the task %.200r", request.id)
                facts.is_abandoned |= facts.is_crash
            facts.verdict, facts.is_recorded = request.verdict, writes.is_recorded
            decision = decide(facts, task, self._options.keep_failed)
            if decision.kind is EndKind.FAILED and not writes.is_recorded:
                error, traceback = facts.error or Reject(), facts.failure.traceback if facts.failure else None
                failed_results.record_failure(self._app, delivery, task, error, traceback)
        if decision.kind is EndKind.FAILED and facts.job and facts.error and (hermes := hermes_of(self._app)):
            hermes.supervisor.record_death(task, request, facts.job, facts.error)
        self._settle(delivery, decision.settlement)
        self._on_end(delivery, decision.kind, request.time_start and time.time() - request.time_start)
        if not facts.is_acked:
            self._restore_prefetch(request)
            if facts.verdict in (Verdict.REJECT, Verdict.REQUEUE) and facts.copies is None:
                request.send_event("task-rejected", requeue=isinstance(decision.settlement, Release))

    def _settle(self, delivery: Delivery, settlement: Settlement) -> None:
        if not delivery.acknowledged:
            delivery.settle(settlement)
        elif isinstance(settlement, Replace):
            self._in_thread(delivery, self._store_copies, delivery, settlement.copies)
        elif isinstance(settlement, Fail):
            message, is_shared = (
                delivery.envelope.message,
                self._options.priority_of(delivery.queue) is not None,
            )
            lane = 0 if is_shared else lane_of(delivery.properties["priority"])
            item = Item(delivery.raw, message.created, None, lane, message.type, portable=False)
            self._in_thread(delivery, self._store_copies, delivery, [Copy(item, settlement.failure)])

    def _store_copies(self, delivery: Delivery, copies: Sequence[Copy]) -> None:
        """For a task that was acked before it ran, and so has no claim to replace."""
        store, queue = delivery.channel.broker.store, delivery.queue
        writes = TaskWrites(self._app, self._app.backend, "", is_interruptible=True)
        for each in copies:
            if each.failure:
                writes.until_stored(functools.partial(store.put_failed, queue, each.item, each.failure))
            else:
                writes.until_stored(functools.partial(store.put, queue, each.item))

    def _in_thread(self, delivery: Delivery, step: Callable[..., None], *args: Any) -> None:
        try:
            self._threads.submit(self._always_settling, delivery, step, *args).add_done_callback(
                delay_forks()
            )
        except RuntimeError:  # The worker is stopping, or no thread can be started.
            self._always_settling(delivery, step, *args)

    def _always_settling(self, delivery: Delivery, step: Callable[..., None], *args: Any) -> None:
        try:
            step(*args)
        except BaseException as error:  # gevent's time limit is no Exception, and may strike here too.
            if delivery.acknowledged:
                logger.exception("The end of the task %.200r was not stored", delivery.envelope.message.id)
            elif isinstance(error, RunInterrupted):
                delivery.settle(RELEASE)
            else:
                delivery.settle(Fail(failure_of(error)))

    def _writes(self, delivery: Delivery, task: Any, id: str, is_recorded: bool = False) -> TaskWrites:
        backend, is_held = (task or self._app).backend, not delivery.acknowledged
        return TaskWrites(self._app, backend, id, is_interruptible=is_held, is_recorded=is_recorded)

    def _restore_prefetch(self, request: Any) -> None:
        """After a reconnection Celery lowers the prefetch, and raises it again with each of its own acks."""
        if self._consumer.restart_count > 0:
            self._consumer.call_soon(request.on_ack, logger, request.connection_errors)


def _error_in(info: Any) -> BaseException:
    error = info.exception
    return error.exc if isinstance(error, ExceptionWithTraceback) else error  # type: ignore[no-any-return]
