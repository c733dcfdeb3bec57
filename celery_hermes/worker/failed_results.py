"""Tells the result backend, and so the canvas, about a task that Celery has not recorded as failed."""

import contextlib
import logging
from typing import Any

from celery.app.task import Context
from celery.exceptions import NotRegistered
from kombu.exceptions import ContentDisallowed

from celery_hermes.errors import TaskAbandoned
from kombu_hermes.errors import HermesError
from kombu_hermes.transport.codec import shapes
from kombu_hermes.transport.consumer.delivery import Delivery

logger = logging.getLogger("celery_hermes")


def reason_for(error: Exception | None) -> str:
    """Why a message cannot be run. Another library's error is only named, as its text may quote the body."""
    if error is None:
        return "The message is not a task"
    if isinstance(error, NotRegistered):
        return f"No handler or task is registered for the type {error.args[0]!r:.200}"
    if isinstance(error, HermesError):
        return str(error)
    hint = ". Check accept_content" if isinstance(error, ContentDisallowed) else ""
    return f"Celery cannot take the message: {type(error).__name__}{hint}"


def result_error(error: Exception | None) -> Exception:
    """The exception that a waiting client gets."""
    return error if isinstance(error, (NotRegistered, HermesError)) else TaskAbandoned(reason_for(error))


def has_result(delivery: Delivery, task: Any) -> bool:
    """Whether anybody may be waiting for the message's result."""
    is_from_celery = not delivery.foreign and (
        "task" in delivery.headers or _protocol_1(delivery) is not None
    )
    return is_from_celery or task is not None


def context_of(delivery: Delivery) -> Any:
    """What the backend needs of a request. It is read from the message, as Celery may have refused that."""
    fields = _protocol_1(delivery) or delivery.headers | _call(delivery)
    properties = {name: delivery.properties.get(name) for name in ("correlation_id", "reply_to")}
    id = fields.get("id") if isinstance(fields.get("id"), str) else delivery.envelope.message.id
    return Context(fields, id=id, delivery_info=delivery.delivery_info, **properties)


def record_failure(
    app: Any, delivery: Delivery, task: Any, error: BaseException, traceback: str | None
) -> None:
    """Store FAILURE, fail the chord and the rest of the chain, and call the errbacks."""
    context = context_of(delivery)
    is_ignored = task is not None and (task.ignore_result or context.ignore_result)
    stores = not is_ignored or task.store_errors_even_if_ignored
    try:
        (task or app).backend.mark_as_failure(
            context.id, error, traceback, request=context, store_result=stores
        )
    except Exception as cause:  # The canvas is malformed, or the backend needs a repair.
        logger.error("The failure of %.200r was not fully recorded: %s", context.id, type(cause).__name__)


def _call(delivery: Delivery) -> dict[str, Any]:
    """The arguments and the canvas. Those in a body that the app does not accept stay unread."""
    embed = (delivery.envelope.extension or {}).get("embed")
    args: Any = ()
    kwargs: Any = {}
    if shapes.shape_of(delivery.envelope) in shapes.TASK_SHAPES:
        with contextlib.suppress(Exception):
            args, kwargs, embed = delivery.decode()
    canvas = {name: embed.get(name) for name in shapes.NO_CANVAS} if isinstance(embed, dict) else {}
    return {"args": args, "kwargs": kwargs, **canvas}


def _protocol_1(delivery: Delivery) -> dict[str, Any] | None:
    if "task" not in delivery.headers:
        with contextlib.suppress(Exception):
            if isinstance(body := delivery.decode(), dict) and body.keys() >= {"task", "id"}:
                return body | {"group": body.get("group") or body.get("taskset")}
    return None
