"""The first look at each delivery: run it, forward it, or move it to failed."""

from collections.abc import Callable
from typing import Any

from celery.exceptions import NotRegistered
from celery.worker import state

from celery_hermes.errors import TaskAbandoned
from celery_hermes.extension import hermes_of
from celery_hermes.handler_task import is_shadow, runner_of
from celery_hermes.shadow import SHADOW_QUEUE
from celery_hermes.worker.endings import Endings
from celery_hermes.worker.forwarding import is_left_to_php, target_of
from celery_hermes.worker.limiter import Limiter
from celery_hermes.worker.shutdown import is_stopping
from celery_hermes.worker.stop_conditions import StopConditions
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats import json_text
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.options import Options
from kombu_hermes.transport.codec import shapes
from kombu_hermes.transport.consumer.delivery import Delivery

#: Pickling deeper arguments for a pool process would overflow the stack.
_DEEPEST_ARGUMENTS = 200


class TaskAdmission:
    """Stands between the transport and Celery's receiver, in the event loop."""

    def __init__(
        self, app: Any, options: Options, conditions: StopConditions, limiter: Limiter, endings: Endings
    ) -> None:
        self._limiter = limiter
        self._hermes = hermes_of(app)
        self._tasks = app.tasks
        self._options = options
        self._conditions = conditions
        self._endings = endings

    def receive(self, celery_receive: Callable[[Delivery], object], delivery: Delivery) -> None:
        if not self._conditions.allow_another():
            self._endings.give_back(delivery)
            return
        try:
            if self._prepare(delivery) and self._limiter.admits(delivery, self._endings):
                self._conditions.count(delivery)
                if delivery.revoked and delivery.envelope.message.id not in state.revoked:
                    _receive_as_revoked(celery_receive, delivery)
                else:
                    celery_receive(delivery)
        except Exception as error:
            if is_stopping():  # A cold shutdown raises wherever the main thread is.
                self._endings.give_back(delivery)
            else:
                self._endings.give_up(delivery, error)

    def _prepare(self, delivery: Delivery) -> bool:
        """Make the delivery a task message, or forward it and return False. Raises if it cannot be run."""
        if delivery.refusal:
            raise TaskAbandoned(delivery.refusal)
        envelope = delivery.envelope
        message, shape = envelope.message, shapes.shape_of(envelope)
        task = self._tasks.get(message.type)
        is_handler = runner_of(task) is not None
        is_plain = shape in (shapes.PLAIN, shapes.OPAQUE)
        if is_plain and not is_handler and self._options.priority_of(delivery.queue) is None:
            return True  # It may be in Celery's protocol 1, which Celery tells by its body.
        if delivery.queue == SHADOW_QUEUE:
            if not is_shadow(task):  # PHP has had the message, so a real handler would do the work twice.
                self._endings.skip(delivery)
                return False
            if delivery.claim.crashes:
                raise TaskAbandoned("Its process died, and a shadow copy is never tried again")
        elif is_left_to_php(self._tasks, envelope):
            if target := target_of(self._hermes, self._options, delivery.queue):
                self._endings.forward(delivery, target)
                return False
            raise (
                SerializeError(envelope.unsupported) if envelope.unsupported else NotRegistered(message.type)
            )
        if envelope.policy:
            _apply_policy(delivery, envelope.policy)
        if is_handler and shape != shapes.OPAQUE_CALL:
            _set_call(delivery, [], {}, (envelope.extension or {}).get("embed", {}))
        elif shape not in shapes.TASK_SHAPES:
            _set_call(delivery, *_arguments(delivery), {})
        return True


def _receive_as_revoked(celery_receive: Callable[[Delivery], object], delivery: Delivery) -> None:
    """The store's revoke is for this message alone, so the worker must not go on to remember the id."""
    id = delivery.envelope.message.id
    state.revoked.add(id)
    try:
        celery_receive(delivery)
    finally:
        state.revoked.discard(id)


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
    if json_text.nests_deeper(payload, delivery.raw, _DEEPEST_ARGUMENTS):
        raise SerializeError(f"A plain task's payload may nest {_DEEPEST_ARGUMENTS} deep. Use a handler")
    return shapes.as_call(payload)


def _set_call(delivery: Delivery, args: list[Any], kwargs: dict[str, Any], embed: dict[str, Any]) -> None:
    """Give Celery the call ready made, so that kombu's JSON hooks never see the payload."""
    if delivery.accept is not None and delivery.content_type not in delivery.accept:
        raise SerializeError(f"The app's accept_content does not allow {delivery.content_type!r:.100}")
    message = delivery.envelope.message
    delivery.headers.update(task=message.type, id=message.id, retries=message.retries)
    delivery.set_decoded_body((args, kwargs, embed))
