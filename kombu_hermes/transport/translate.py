"""From a stored envelope to what kombu delivers. ``packing`` goes the other way.

The ``"shape"`` in the ``"kombu"`` key says how to rebuild the body. Without one, the message is foreign:
PHP or an emitter wrote it, and its payload is the body.
"""

import base64
import json
import time
from datetime import datetime, timezone
from typing import Any, NamedTuple

from kombu.utils import json as kombu_json

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.base import Envelope, Extension
from kombu_hermes.message import Message, unix_seconds

JSON = "application/json"
NO_CANVAS = {"callbacks": None, "errbacks": None, "chain": None, "chord": None}

CALL = "call"  # A task whose payload is its args, or its kwargs.
BOTH = "both"  # A task whose payload is {"args": ..., "kwargs": ...}.
OPAQUE_CALL = "opaque-call"  # A task whose body is kept in base64.
PLAIN = "plain"  # No task: the payload is the body.
OPAQUE = "opaque"  # No task, and the body is kept in base64.
TASK_SHAPES = (CALL, BOTH, OPAQUE_CALL)

#: Celery sends these with every task. They are stored only when they say something.
TASK_HEADERS: dict[str, Any] = {
    "lang": "py",
    "ignore_result": False,
    "replaced_task_nesting": 0,
    **dict.fromkeys(["shadow", "eta", "expires", "group", "group_index", "parent_id", "stamped_headers"]),
}

_to_json = json.JSONEncoder().encode


class Parts(NamedTuple):
    body: bytes
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]
    delivery_info: dict[str, Any]
    #: What the body was just written from. None if it was stored as bytes.
    value: Any = None


def shape_of(envelope: Envelope) -> str | None:
    return envelope.extension.get("shape") if envelope.extension else None


def as_call(payload: Any) -> tuple[list[Any], dict[str, Any]]:
    """An object is keyword arguments, and a list is positional ones."""
    return ([], payload) if isinstance(payload, dict) else (payload or [], {})


def as_payload(args: Any, kwargs: dict[str, Any]) -> Any:
    return {"args": args, "kwargs": kwargs} if args and kwargs else kwargs or list(args)


def eta_seconds(eta: Any) -> float | None:
    """None for an eta that Celery itself must judge."""
    try:
        return None if eta is None else unix_seconds(datetime.fromisoformat(eta.replace("Z", "+00:00")))
    except (AttributeError, TypeError, ValueError):
        return None


def to_kombu(envelope: Envelope, queue: str, priority: int | None) -> Parts:
    """``priority`` is the number of a shared queue, or None for a private one."""
    try:
        if shape_of(envelope) is None:
            parts = _foreign(envelope.message, queue)
        else:
            parts = _native(envelope.message, envelope.extension or {}, queue)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise SerializeError(f'The "kombu" key is malformed ({type(error).__name__})') from None
    if priority is None:
        priority = parts.properties.get("priority", 0)
    parts.properties["priority"] = parts.delivery_info["priority"] = priority
    return parts


def _foreign(message: Message, queue: str) -> Parts:
    headers = {"type": message.type, "task": message.type, "id": message.id, "retries": message.retries}
    if message.execute_at is not None:
        headers["eta"] = _past_eta(message.execute_at)
    properties = {"delivery_mode": 2, "correlation_id": message.id}
    route = {"exchange": "", "routing_key": queue}
    return Parts(_to_json(message.payload).encode(), JSON, "utf-8", headers, properties, route)


def _native(message: Message, extension: Extension, queue: str) -> Parts:
    shape = extension["shape"]
    headers, properties = extension.get("headers", {}), extension.get("properties", {})
    if extension.get("typed"):
        headers, properties = kombu_json.loads(_to_json([headers, properties]))
    headers, properties = {**headers}, {**properties}
    if shape in TASK_SHAPES:
        headers = (
            TASK_HEADERS | headers | {"task": message.type, "id": message.id, "retries": message.retries}
        )
        if message.execute_at is not None and message.execute_at > time.time():
            headers["eta"] = None  # It was made ready early, and must not wait again in the worker.
    if shape in (OPAQUE, OPAQUE_CALL):
        body = base64.b64decode(extension["body"], validate=True)
        value, content_type, encoding = None, extension["content_type"], extension["content_encoding"]
    else:
        value = message.payload if shape == PLAIN else _call(message, extension, headers)
        body, content_type, encoding = _to_json(value).encode(), JSON, "utf-8"
    exchange, routing_key = extension.get("route") or ("", queue)
    route = {"exchange": exchange, "routing_key": routing_key}
    return Parts(body, content_type, encoding, headers, properties, route, value)


def _call(message: Message, extension: Extension, headers: dict[str, Any]) -> list[Any]:
    payload = message.payload
    if extension["shape"] == CALL:
        args, kwargs = as_call(payload)
    elif extension["shape"] == BOTH:
        args, kwargs = payload["args"], payload["kwargs"]
    else:
        raise ValueError("unknown shape")
    if (kind := headers.get("argsrepr")) in (True, False):
        headers["argsrepr"] = repr(tuple(args) if kind else args)
    if headers.get("kwargsrepr") is True:
        headers["kwargsrepr"] = repr(kwargs)
    return [args, kwargs, extension.get("embed", {**NO_CANVAS})]


def _past_eta(seconds: float) -> str | None:
    """What is delivered is due: a future time would make it wait again, in the worker."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat() if 0 < seconds <= time.time() else None
