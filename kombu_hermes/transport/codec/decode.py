"""From a stored envelope to the parts of a kombu message."""

import base64
import json
import time
from datetime import datetime, timezone
from typing import Any, NamedTuple

from kombu.utils import json as kombu_json

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.base import Envelope, Extension
from kombu_hermes.message import Message
from kombu_hermes.transport.codec.shapes import (
    BOTH,
    CALL,
    JSON,
    NO_CANVAS,
    OPAQUE,
    OPAQUE_CALL,
    PLAIN,
    TASK_HEADERS,
    TASK_SHAPES,
    as_call,
    shape_of,
    typed_float,
)

#: As kombu writes it. A value that was read from JSON holds no cycle.
to_json = json.JSONEncoder(check_circular=False).encode


class Parts(NamedTuple):
    """The arguments of a kombu message."""

    #: None if the body is ``value`` as JSON, which is written out only for a consumer that asks.
    body: bytes | None
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]
    delivery_info: dict[str, Any]
    value: Any = None


def to_kombu(envelope: Envelope, queue: str, priority: int | None) -> Parts:
    """``priority`` is the number of a shared queue, or None for a private one."""
    try:
        if shape_of(envelope) is None:
            parts = _foreign(envelope.message, envelope.extension, queue)
        else:
            parts = _native(envelope.message, envelope.extension or {}, queue)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise SerializeError(f'The "kombu" key is malformed ({type(error).__name__})') from None
    if priority is None:
        priority = parts.properties.get("priority", 0)
    parts.properties["priority"] = parts.delivery_info["priority"] = priority
    return parts


def _foreign(message: Message, extension: Extension | None, queue: str) -> Parts:
    headers: dict[str, Any] = {
        "type": message.type,
        "task": message.type,
        "id": message.id,
        "retries": message.retries,
    }
    if trace := extension and extension.get("trace"):
        headers = {**trace, "headers": {**trace}, **headers}  # Sentry reads the inner ones.
    if message.execute_at is not None:
        headers["eta"] = _past_eta(message.execute_at)
    properties = {"delivery_mode": 2, "correlation_id": message.id}
    route = {"exchange": "", "routing_key": queue}
    return Parts(None, JSON, "utf-8", headers, properties, route, message.payload)


def _native(message: Message, extension: Extension, queue: str) -> Parts:
    shape = extension["shape"]
    headers, properties = extension.get("headers", {}), extension.get("properties", {})
    if extension.get("typed"):
        headers, properties = json.loads(to_json([headers, properties]), object_hook=_from_typed)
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
        body, content_type, encoding = None, JSON, "utf-8"
    exchange, routing_key = extension.get("route") or ("", queue)
    route = {"exchange": exchange, "routing_key": routing_key}
    return Parts(body, content_type, encoding, headers, properties, route, value)


def _from_typed(fields: dict[str, Any]) -> Any:
    value = fields.get("__value__")
    return float(str(value)) if fields == typed_float(value) else kombu_json.object_hook(fields)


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
    """A message that is delivered is due. A future eta would make it wait again, in the worker."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat() if 0 < seconds <= time.time() else None
