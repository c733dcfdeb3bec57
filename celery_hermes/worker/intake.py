"""The first look at each delivery: run it, forward it, or move it to failed."""

import logging
from collections.abc import Callable
from typing import Any

from celery import signals
from celery.app.task import Context
from celery.exceptions import NotRegistered
from celery.worker import state

from celery_hermes.extension import hermes_of
from celery_hermes.handler_task import extension_of
from celery_hermes.job import PARCEL, Parcel
from celery_hermes.oversight import is_overseen
from celery_hermes.worker.forwarding import target_of
from celery_hermes.worker.gate import Gate
from kombu_hermes.emitter import log_event
from kombu_hermes.errors import SerializeError, fingerprint
from kombu_hermes.formats import json_text
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.stores.values import Failure
from kombu_hermes.transport import translate
from kombu_hermes.transport.delivery import Delivery

logger = logging.getLogger("celery_hermes")

#: Pickling deeper arguments for a pool process would overflow the stack.
_DEEPEST_ARGUMENTS = 200


class Intake:
    def __init__(self, consumer: Any, gate: Gate) -> None:
        self._consumer = consumer
        self._gate = gate
        self._hermes = hermes_of(consumer.app)
        self._tasks = consumer.app.tasks
        self._options = consumer.app.connection_for_read().transport.broker.options
        self._all_get_parcels = bool(self._hermes and is_overseen(self._hermes))

    def receive(self, run: Callable[[Any], object], message: Any) -> None:
        """``run`` is Celery's own receiver."""
        if not self._gate.admits(message):
            return
        try:
            if not isinstance(message, Delivery) or self._prepare(message):
                self._gate.count(message)
                run(message)
        except self._consumer.connection_errors:
            raise
        except Exception as error:
            if not isinstance(message, Delivery) or message.acknowledged:
                raise
            self.refuse(message, error)

    def _prepare(self, delivery: Delivery) -> bool:
        """Make the delivery a task message, or settle it and return False."""
        envelope = delivery.envelope
        message, shape = envelope.message, translate.shape_of(envelope)
        task = self._tasks.get(message.type)
        is_handler = extension_of(task) is not None
        if delivery.revoked:
            state.revoked.add(message.id)
        if self._all_get_parcels or is_handler:
            delivery.properties[PARCEL] = Parcel(delivery.queue, delivery.raw)
        is_plain = shape in (translate.PLAIN, translate.OPAQUE)
        if is_plain and not is_handler and self._options.priority_of(delivery.queue) is None:
            return True  # Perhaps Celery's protocol 1.
        if task is None or envelope.unsupported:
            self._pass_on(delivery)
            return False
        if envelope.policy:
            _apply_policy(delivery, envelope.policy)
        if is_handler and shape != translate.OPAQUE_CALL:
            _set_call(delivery, [], {}, (envelope.extension or {}).get("embed", {}))
        elif shape not in translate.TASK_SHAPES:
            _set_call(delivery, *_arguments(delivery), {})
        return True

    def _pass_on(self, delivery: Delivery) -> None:
        message = delivery.envelope.message
        if target := target_of(self._hermes, self._options, delivery.queue):
            delivery.forward(target)
            log_event(
                logger, logging.INFO, "forward", message, delivery.properties["priority"], f"to={target}"
            )
        elif reason := delivery.envelope.unsupported:
            self.refuse(delivery, SerializeError(reason))
        else:
            self.refuse(delivery, NotRegistered(message.type))

    def refuse(self, delivery: Delivery, error: Exception | None) -> None:
        """In place of Celery's own refusals, which log the body and may drop it."""
        message, consumer = delivery.envelope.message, self._consumer
        reason = f"{_reason(error)} ({fingerprint(delivery.raw)})"
        delivery.fail(Failure(reason))
        log_event(logger, logging.ERROR, "failure", message, delivery.properties["priority"], reason)
        if not isinstance(error, NotRegistered):
            signals.task_rejected.send(sender=consumer, message=delivery, exc=error)
            return
        if not delivery.foreign:  # A Celery client may be waiting.
            reply = {name: delivery.properties.get(name) for name in ("correlation_id", "reply_to")}
            request = Context(reply, task=message.type, root_id=delivery.headers.get("root_id"))
            consumer.app.backend.mark_as_failure(message.id, error, request=request)
        if consumer.event_dispatcher:
            consumer.event_dispatcher.send("task-failed", uuid=message.id, exception=repr(error))
        signals.task_unknown.send(
            sender=consumer, message=delivery, exc=error, name=message.type, id=message.id
        )


def _reason(error: Exception | None) -> str:
    if error is None:
        return "The message is not a task"
    if isinstance(error, NotRegistered):
        return f"No handler or task is registered for the type {error.args[0]!r:.200}"
    if isinstance(error, SerializeError):
        return str(error)
    # Only the class: the text may quote the body.
    hint = ". Check accept_content" if type(error).__name__ == "ContentDisallowed" else ""
    return f"Celery cannot take the message: {type(error).__name__}{hint}"


def _apply_policy(delivery: Delivery, policy: JobPolicy) -> None:
    if refusal := policy.refusal(delivery.envelope.message.retries):
        raise SerializeError(refusal)
    if policy.timeout:
        delivery.headers["timelimit"] = [policy.timeout, None]


def _arguments(delivery: Delivery) -> tuple[list[Any], dict[str, Any]]:
    payload = delivery.envelope.message.payload
    if payload is not None and not isinstance(payload, (dict, list)):
        raise SerializeError("A plain task needs a payload that is an object or a list. Use a handler")
    if isinstance(payload, dict) and "self" in payload:
        raise SerializeError('A plain task cannot take the payload key "self". Use a handler')
    if json_text.nests_deeper(payload, delivery.body, _DEEPEST_ARGUMENTS):
        raise SerializeError(f"A plain task's payload may nest {_DEEPEST_ARGUMENTS} deep. Use a handler")
    return translate.as_call(payload)


def _set_call(delivery: Delivery, args: list[Any], kwargs: dict[str, Any], embed: dict[str, Any]) -> None:
    """With no content type Celery takes the body as it is, so kombu's JSON hooks never see the payload."""
    if delivery.accept is not None and delivery.content_type not in delivery.accept:
        raise SerializeError(f"The app's accept_content does not allow {delivery.content_type!r:.100}")
    message = delivery.envelope.message
    delivery.headers.update(task=message.type, id=message.id, retries=message.retries)
    delivery.body = delivery._decoded_cache = (args, kwargs, embed)
    delivery.content_type = None
