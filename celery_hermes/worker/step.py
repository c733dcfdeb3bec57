"""The boot step that puts the intake and the gate in front of Celery's consumer."""

import functools
from collections.abc import Callable
from typing import Any

from celery import bootsteps
from celery.exceptions import NotRegistered
from celery.worker import state

from celery_hermes.extension import hermes_of
from celery_hermes.worker.control import keep_control_alive
from celery_hermes.worker.full_store import start_without_room
from celery_hermes.worker.gate import Gate
from celery_hermes.worker.in_transit import keep_tasks_in_transit
from celery_hermes.worker.intake import Intake
from kombu_hermes.transport.delivery import Delivery
from kombu_hermes.transport.session import Session


class HermesStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery has no hook between a message's arrival and its task, so this wraps the consumer's methods."""

    def __init__(self, consumer: Any, **kwargs: Any) -> None:
        super().__init__(consumer, **kwargs)
        self._consumer = consumer
        self._gate = Gate(consumer, hermes_of(consumer.app))
        self._intake = Intake(consumer, self._gate)
        self._create_celery_receiver = consumer.create_task_handler
        consumer.create_task_handler = self._create_receiver
        self._divert("on_unknown_message", lambda body, message: (message, None))
        self._divert("on_unknown_task", lambda body, message, error: (message, NotRegistered(*error.args)))
        self._divert("on_invalid_task", lambda body, message, error: (message, error))
        self._divert("on_decode_error", lambda message, error: (message, error))
        conf = consumer.app.conf
        self._no_prefetch = bool(conf.get("worker_disable_prefetch"))
        if self._no_prefetch and consumer.conninfo.transport.driver_type != "amqp":
            conf.worker_disable_prefetch = False  # Celery would warn that it works only on its own Redis.

    def create(self, consumer: Any) -> None:
        keep_control_alive(consumer)
        keep_tasks_in_transit(consumer)
        start_without_room(consumer)

    def shutdown(self, consumer: Any) -> None:
        self._gate.close()

    def _divert(self, name: str, pick: Callable[..., tuple[Any, Exception | None]]) -> None:
        celery_refusal = getattr(self._consumer, name)

        def refuse(*args: Any) -> None:
            message, error = pick(*args)
            if isinstance(message, Delivery):
                self._intake.refuse(message, error)
            else:
                celery_refusal(*args)

        setattr(self._consumer, name, refuse)

    def _create_receiver(self, *args: Any, **kwargs: Any) -> Callable[[Any], None]:
        """Called once for each connection."""
        consumer = self._consumer
        session = consumer.connection.connection
        prompt = {}
        if isinstance(session, Session):
            session.dispatcher.patient = True
            if self._no_prefetch:
                session.dispatcher.allowance = self._free_slots
            # A store takes an ack from any thread. Left to the event loop, one may wait there for seconds.
            prompt = dict.fromkeys(["call_soon", "call_soon_ack"], _call_now)
        vars(consumer).update(prompt)
        receiver = self._create_celery_receiver(*args, **kwargs)
        for name in prompt:
            delattr(consumer, name)
        self._gate.start()
        return functools.partial(self._intake.receive, receiver)

    def _free_slots(self) -> int:
        slots: int = (
            getattr(self._consumer.controller, "max_concurrency", None) or self._consumer.pool.num_processes
        )
        return slots - len(state.reserved_requests)


def _call_now(function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    function(*args, **kwargs)
