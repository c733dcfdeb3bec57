"""The boot step that composes the worker's parts, and connects them to Celery's consumer."""

import functools
from collections.abc import Callable
from typing import Any

from celery import bootsteps
from celery.apps.worker import Worker
from celery.concurrency import prefork, solo
from celery.exceptions import NotRegistered, WorkerShutdown, WorkerTerminate
from celery.worker import state
from celery.worker.consumer import Connection

from celery_hermes.extension import hermes_of
from celery_hermes.limits.declared import DeclaredLimits
from celery_hermes.patches.billiard import keeping_sent_jobs
from celery_hermes.shadow import SHADOW_QUEUE
from celery_hermes.worker import shutdown
from celery_hermes.worker.admission import TaskAdmission
from celery_hermes.worker.control import keep_control_alive
from celery_hermes.worker.decisions import EndKind
from celery_hermes.worker.endings import Endings
from celery_hermes.worker.full_store import start_without_room
from celery_hermes.worker.in_pool import wrap_task
from celery_hermes.worker.limiter import Limiter
from celery_hermes.worker.php_share import PhpShare
from celery_hermes.worker.pool_calls import PoolCalls
from celery_hermes.worker.reporting import Reporter
from celery_hermes.worker.request import request_class
from celery_hermes.worker.stop_conditions import StopConditions
from kombu_hermes.transport.consumer.delivery import Delivery

_REQUESTED_ENDS = (WorkerShutdown, WorkerTerminate, KeyboardInterrupt)
_STOP_SECONDS = 0.25
_SHADOW_KINDS = {
    EndKind.DONE: EndKind.SHADOW_DONE,
    EndKind.FAILED: EndKind.SHADOW_FAILED,
    EndKind.SKIPPED: EndKind.SHADOW_DROPPED,
}


class HermesStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery has no hook between a message's arrival and its task, so this wraps the consumer's methods."""

    requires = (Connection,)  # So that the endings finish before the connection closes.

    def __init__(self, consumer: Any, **kwargs: Any) -> None:
        super().__init__(consumer, **kwargs)
        app, hermes = consumer.app, hermes_of(consumer.app)
        options = consumer.conninfo.transport.broker.options
        self._consumer = consumer
        self._conditions = StopConditions(consumer, hermes)
        self._reporter = Reporter(consumer)
        self._limiter = Limiter(consumer)
        self._php_share: PhpShare | None = None
        self._endings = endings = Endings(consumer, options, self._on_end)
        self._admission = TaskAdmission(app, options, self._conditions, self._limiter, endings)
        shutdown.tell_pool(stopping=False)

        consumer.update_strategies = functools.partial(self._adopt_tasks, consumer.update_strategies)
        watches_plain_tasks = bool(hermes and hermes.supervisor.watches_plain_tasks)
        consumer.pool.apply_async = PoolCalls(
            consumer.pool, endings, self._limiter, options, watches_plain_tasks=watches_plain_tasks
        ).apply_async
        consumer.loop = functools.partial(self._run_loop, consumer.loop)
        consumer.create_task_handler = functools.partial(self._create_receiver, consumer.create_task_handler)
        consumer.on_unknown_message = lambda body, message: endings.give_up(message, None)
        consumer.on_unknown_task = lambda body, message, error: endings.give_up(
            message, NotRegistered(*error.args)
        )
        consumer.on_invalid_task = lambda body, message, error: endings.give_up(message, error)
        consumer.on_decode_error = functools.partial(self._on_decode_error, consumer.on_decode_error)

        self._no_prefetch = bool(app.conf.get("worker_disable_prefetch"))
        if self._no_prefetch and consumer.conninfo.transport.driver_type != "amqp":
            app.conf.worker_disable_prefetch = False  # Celery would warn that it works only on its own Redis.

    def create(self, consumer: Any) -> None:
        keep_control_alive(consumer)
        start_without_room(consumer)
        if isinstance(consumer.pool, prefork.TaskPool) and consumer.hub:
            consumer.blueprint.on_close = keeping_sent_jobs(consumer.pool)(consumer.blueprint.on_close)

    def shutdown(self, consumer: Any) -> None:
        self._close_php_share()
        self._endings.close()
        self._limiter.close()
        self._reporter.close()
        self._conditions.close()

    def _adopt_tasks(self, update_strategies: Callable[[], None]) -> None:
        """Celery calls this at each connection, and when tasks that were added later are reloaded."""
        for task in self._consumer.app.tasks.values():
            wrap_task(task)
            task.Request = request_class(task, self._endings)
        self._limiter.declared = DeclaredLimits(self._consumer.app)
        update_strategies()

    def _on_end(self, delivery: Delivery, kind: EndKind, seconds: float | None) -> None:
        self._limiter.release(delivery, kind)
        self._reporter.note_active()
        if kind is EndKind.FORWARDED and self._php_share:
            self._php_share.note_forwarded(delivery.envelope, delivery.queue)
        elif delivery.queue != SHADOW_QUEUE:
            self._reporter.count(delivery.envelope.message, kind, seconds)
        elif kind in _SHADOW_KINDS:
            self._reporter.count(delivery.envelope.message, _SHADOW_KINDS[kind], seconds)

    def _close_php_share(self) -> None:
        share, self._php_share = self._php_share, None
        if share:
            share.close()

    def _create_receiver(
        self, create: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Callable[[Any], None]:
        """Celery calls this once for each connection."""
        self._consumer.connection.connection.serve_worker(self._allowance())
        receive = functools.partial(self._admission.receive, create(*args, **kwargs))
        self._conditions.start()
        self._reporter.start()
        self._limiter.start()
        self._close_php_share()
        if (hermes := hermes_of(self._consumer.app)) and hermes.forward_to:
            may_take, count = self._conditions.may_take, self._reporter.count
            self._php_share = PhpShare(self._consumer, hermes, receive, may_take, count)
            self._conditions.other_consumers = self._php_share.consumers
        if self._consumer.hub and (
            self._conditions.has_checks or not isinstance(self._consumer.controller, Worker)
        ):
            # Another thread asks for the stop, and the event loop looks only when something wakes it.
            self._consumer.hub.call_repeatedly(_STOP_SECONDS, lambda: None)
        return receive

    def _on_decode_error(self, celery_handler: Callable[..., object], message: Any, error: Exception) -> None:
        if message.delivery_info.get("consumer_tag") in message.channel.no_ack_consumers:
            celery_handler(message, error)  # It is a control message, and no task.
        else:
            self._endings.give_up(message, error)

    def _run_loop(self, loop: Callable[..., None], *args: Any) -> None:
        connection = self._consumer.connection.connection
        try:
            loop(*args)
        except self._consumer.connection_errors:
            raise
        except BaseException as error:
            if not isinstance(error, _REQUESTED_ENDS) and not shutdown.is_stopping():
                connection.count_close_as_crash()  # One of the messages in hand may be the cause.
            raise

    def close(self, consumer: Any) -> None:
        shutdown.tell_pool(stopping=True)

    def _allowance(self) -> Callable[[], int] | None:
        if self._no_prefetch:
            return self._free_slots
        hermes = hermes_of(self._consumer.app)
        # The rest of a batch would wait for the task that runs, out of the forwarder's reach.
        is_blocking = isinstance(self._consumer.pool, solo.TaskPool)
        return (lambda: 1) if hermes and hermes.forward_to and is_blocking else None

    def _free_slots(self) -> int:
        # A worker that autoscales has max_concurrency, and may start more processes than it has now.
        slots: int = (
            getattr(self._consumer.controller, "max_concurrency", None) or self._consumer.pool.num_processes
        )
        return slots - len(state.reserved_requests)
