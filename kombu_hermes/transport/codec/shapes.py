"""What encoding and decoding agree on.

The ``"shape"`` in the ``"kombu"`` key says how to rebuild the body. A message with no shape is foreign: PHP
or an emitter wrote it, and its payload is the body.
"""

from datetime import datetime
from typing import Any

from kombu_hermes.formats.base import Envelope, Extension
from kombu_hermes.message import unix_seconds
from kombu_hermes.options import lane_of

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


def shape_of(envelope: Envelope) -> str | None:
    return envelope.extension.get("shape") if envelope.extension else None


def lane_in(extension: Extension | None) -> int:
    """The lane in which Celery sent a task to a private queue."""
    properties = (extension or {}).get("properties")
    return lane_of(properties.get("priority") if isinstance(properties, dict) else None)


def as_call(payload: Any) -> tuple[list[Any], dict[str, Any]]:
    """An object is keyword arguments, and a list is positional ones."""
    return ([], payload) if isinstance(payload, dict) else (payload or [], {})


def as_payload(args: Any, kwargs: dict[str, Any]) -> Any:
    return {"args": args, "kwargs": kwargs} if args and kwargs else kwargs or list(args)


def typed_float(name: Any) -> dict[str, Any]:
    """NaN or an infinity in a header, which strict JSON cannot hold, in kombu's notation for types."""
    return {"__type__": "hermes.float", "__value__": name}


def eta_seconds(eta: Any) -> float | None:
    """None for an eta that Celery itself must judge."""
    try:
        return None if eta is None else unix_seconds(datetime.fromisoformat(eta.replace("Z", "+00:00")))
    except (AttributeError, TypeError, ValueError):
        return None
