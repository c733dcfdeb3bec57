"""From what kombu publishes to a stored item."""

import base64
import io
import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from kombu import compression, serialization
from kombu.utils import json as kombu_json

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats import json_text
from kombu_hermes.formats.base import EXTENSION_VERSION, Extension
from kombu_hermes.message import Message
from kombu_hermes.options import MAX_PRIVATE_PRIORITY, Options, lane_of
from kombu_hermes.stores.values import Item
from kombu_hermes.transport.codec import shapes
from kombu_hermes.transport.codec.decode import to_json
from kombu_hermes.transport.codec.shapes import JSON, NO_CANVAS, TASK_HEADERS, as_payload, eta_seconds

UNTYPED = "kombu.message"
_LONGEST_REPR = 1024  # Celery cuts argsrepr here, so a longer body's cannot be derived.
_ABSENT = object()


@dataclass(slots=True)
class Outgoing:
    """One publish. The first five fields are the arguments of kombu's ``prepare_message``."""

    body: bytes | str
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]
    priority: int | None = None

    @property
    def is_task(self) -> bool:
        task, id = self.headers.get("task"), self.headers.get("id")
        return isinstance(task, str) and isinstance(id, str) and bool(task and id)

    @property
    def is_call(self) -> bool:
        """A task in either of Celery's protocols. In the first, only its sender's properties tell."""
        return self.is_task or (not self.headers and {"reply_to", "correlation_id"} <= self.properties.keys())

    @property
    def data(self) -> bytes:
        return self.body.encode() if isinstance(self.body, str) else self.body


def choose_queue(options: Options, queue: str, priority: int | None) -> str:
    """A publish to a shared queue goes to the shared queue of its priority. Raises UnknownPriority."""
    if not priority or options.priority_of(queue) in (None, priority):
        return queue
    if priority not in options.priorities and priority in range(1, MAX_PRIVATE_PRIORITY + 1):
        return queue
    return options.queue_for(priority)


def pack(broker: Broker, queue: str, outgoing: Outgoing, exchange: str = "", routing_key: str = "") -> Item:
    """Encode a publish for the queue that ``choose_queue`` gave. Raises SerializeError."""
    shared = broker.options.priority_of(queue) is not None
    route = {"route": [exchange, routing_key]} if exchange else {}
    try:
        message, extension = _split(outgoing, shared, opaque=False)
        item = broker.pack(queue, message, extension | route if route else extension)
    except SerializeError:
        # Slower, for what strict JSON cannot hold: a date in a header, or NaN on a private queue.
        message, extension = _split(outgoing, shared, opaque=not shared)
        item = broker.pack(queue, message, _typed(extension) | route)
    if shared:
        item.portable = survives_php(message, extension, item.body)
    else:
        item.portable = False
        item.lane = lane_of(int(outgoing.priority)) if outgoing.priority else 0
    return item


def _split(outgoing: Outgoing, shared: bool, *, opaque: bool) -> tuple[Message, Extension]:
    body, headers, properties = outgoing.data, outgoing.headers, outgoing.properties
    if outgoing.priority and not shared:
        properties = properties | {"priority": outgoing.priority}
    opaque = opaque or outgoing.content_type != JSON or "compression" in headers
    value = plain_value(outgoing) if opaque and shared else None if opaque else json_text.loads(body)
    opaque = opaque or not _is_rebuilt(body, value, shared)
    opaque = opaque or not (shared or outgoing.content_encoding == "utf-8")
    extension: Extension = {"v": EXTENSION_VERSION, "headers": headers, "properties": properties}
    call = value if headers and _is_call(value) else None
    if (call is not None or (opaque and not shared)) and outgoing.is_task:
        message = _split_task(extension, call, derive_reprs=not opaque and len(body) < _LONGEST_REPR)
        if opaque:
            extension["shape"] = shapes.OPAQUE_CALL
    else:
        is_payload = shared or isinstance(value, (dict, list))
        opaque = opaque or not is_payload
        message = _split_plain(outgoing, value if is_payload else None, shared)
        extension["shape"] = shapes.OPAQUE if opaque else shapes.PLAIN
    if opaque:
        extension["body"] = base64.b64encode(body).decode()
        extension["content_type"] = outgoing.content_type
        extension["content_encoding"] = outgoing.content_encoding
    return message, extension


def _is_rebuilt(body: bytes, value: Any, shared: bool) -> bool:
    """Whether the stored value will do for the body: byte for byte, or on a shared queue digit for digit."""
    if to_json(value).encode() == body:
        return True
    numbers: list[str] = []
    if shared:
        json.loads(body, parse_float=numbers.append)
    return shared and all(repr(float(each)) == each for each in numbers)


def _is_call(value: Any) -> bool:
    is_triple = isinstance(value, (list, tuple)) and len(value) == 3
    return is_triple and isinstance(value[0], (list, tuple)) and isinstance(value[1], dict)


def _split_task(extension: Extension, call: Any, *, derive_reprs: bool) -> Message:
    given = extension["headers"]
    headers = {name: value for name, value in given.items() if TASK_HEADERS.get(name, _ABSENT) != value}
    extension["headers"] = headers
    payload = None
    if call is not None:
        args, kwargs, embed = call
        payload = as_payload(args, kwargs)
        extension["shape"] = shapes.BOTH if args and kwargs else shapes.CALL
        if embed != NO_CANVAS or list(embed) != list(NO_CANVAS):
            extension["embed"] = embed
        if derive_reprs:
            _forget_reprs(headers, args, kwargs)
    name, id, retries = headers.pop("task"), headers.pop("id"), headers.pop("retries", None) or 0
    return Message(name, payload, id, None, eta_seconds(headers.get("eta")), retries)


def _forget_reprs(headers: dict[str, Any], args: list[Any], kwargs: dict[str, Any]) -> None:
    """Store the payload once. A repr that the sender chose, as to hide a secret, stays."""
    argsrepr = headers.get("argsrepr")
    if argsrepr == repr(tuple(args)):
        headers["argsrepr"] = True
    elif argsrepr == repr(args):
        headers["argsrepr"] = False
    if headers.get("kwargsrepr") == repr(kwargs):
        headers["kwargsrepr"] = True


def _split_plain(outgoing: Outgoing, value: Any, shared: bool) -> Message:
    is_task = isinstance(value, dict) and value.keys() >= {"task", "id", "args", "utc"}
    if is_task and not (shared and outgoing.headers):
        if shared:
            raise SerializeError("PHP cannot read Celery's task protocol 1. Set task_protocol = 2")
        eta = eta_seconds(value.get("eta")) if value["utc"] else None
        return Message(str(value["task"]), value, str(value["id"]), None, eta)
    if not outgoing.headers and outgoing.properties.keys().isdisjoint(("type", "message_id")):
        return Message(UNTYPED, value)
    type = _text(outgoing.headers, "type") or _text(outgoing.properties, "type") or UNTYPED
    return Message(type, value, _text(outgoing.headers, "id") or _text(outgoing.properties, "message_id"))


def _text(fields: Mapping[str, Any], name: str) -> str | None:
    value = fields.get(name)
    return value if isinstance(value, str) else None


class _DataUnpickler(pickle.Unpickler):
    """Reads plain data only, so that publishing never runs code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name}")


def plain_value(outgoing: Outgoing) -> Any:
    """The value in a body, whatever its serializer. Raises SerializeError unless it is plain data."""
    body, kind = outgoing.data, outgoing.content_type
    try:
        if "compression" in outgoing.headers:
            body = compression.decompress(body, outgoing.headers["compression"])
        if kind == JSON:
            return json_text.loads(body)
        if kind == "application/x-python-serialize":
            return _DataUnpickler(io.BytesIO(body)).load()
        return serialization.loads(body, kind, outgoing.content_encoding, accept=[kind])
    except Exception as error:
        raise SerializeError(
            f"This {kind} body cannot be written as JSON for PHP. Send it to a private queue"
        ) from error


def _typed(extension: Extension) -> Extension:
    try:
        text = kombu_json.dumps([extension["headers"], extension["properties"]])
        headers, properties = json.loads(text, parse_constant=shapes.typed_float)
    except (TypeError, ValueError) as error:
        raise SerializeError(f"A header or property cannot be written as JSON: {error}") from None
    return extension | {"headers": headers, "properties": properties, "typed": True}


def survives_php(message: Message, extension: Extension | None, body: bytes) -> bool:
    """Whether the message still does its job once PHP has dropped the "kombu" key."""
    if message.execute_at is None or extension is None:
        return True
    return (
        extension.get("shape") == shapes.CALL
        and "embed" not in extension
        and not message.retries
        and extension.get("headers", {}).keys().isdisjoint(("group", "expires"))
        and b'"__type__"' not in body
    )
