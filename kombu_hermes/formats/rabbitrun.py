"""RabbitRun's bodies. Neither names a type: the type is the name of the queue."""

from typing import Any

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats import json_text
from kombu_hermes.formats.base import EXTENSION_VERSION, Envelope, Extension, Format
from kombu_hermes.formats.hermes import check_message, numeric, read_extension
from kombu_hermes.message import Message

#: Inside the "kombu" key: the fields of a Message for which RabbitRun has no place.
_FIELDS = "message"


class RabbitRunFormat(Format):
    """``{"payload": ..., "queue": ...}``. Older releases add the job's ``"id"``."""

    def decode(self, body: bytes, queue: str) -> Envelope:
        document = _read_job(body)
        payload = document["payload"]
        extension = read_extension(document)
        if extension is None or _FIELDS not in extension:
            return Envelope(Message(queue, payload, _id_in(document) or _id_in(payload)), extension)
        fields = extension.pop(_FIELDS)
        if not isinstance(fields, dict) or not all(
            isinstance(fields.get(key), str) for key in ("id", "type")
        ):
            raise SerializeError('The "kombu" key is malformed: its "message" needs an id and a type')
        message = Message(
            fields["type"],
            payload,
            fields["id"],
            numeric(fields.get("created")),
            numeric(fields.get("execute_at")),
            int(numeric(fields.get("retries")) or 0),
        )
        return Envelope(message, extension if len(extension) > 1 else None)

    def encode(self, message: Message, queue: str, extension: Extension | None = None) -> bytes:
        check_message(message)
        document = {"payload": _as_array(message.payload), "queue": queue}
        if _id_in(message.payload) == message.id:
            document["id"] = message.payload["id"]  # Older releases look for the job's row by this one.
        if extension is None and (message.type, message.execute_at, message.retries) == (queue, None, 0):
            return json_text.dumps(document, for_php=True)
        return _write_job(document, message, extension)

    def revise(self, body: bytes, message: Message, queue: str, extension: Extension) -> bytes:
        return _write_job(_read_job(body), message, extension)


class PubSubFormat(Format):
    """The payload alone."""

    def decode(self, body: bytes, queue: str) -> Envelope:
        payload = json_text.loads(body)
        if not isinstance(payload, (dict, list)):
            raise SerializeError("The body is not a RabbitRun broadcast: it is neither an object nor a list")
        return Envelope(Message(queue, payload))

    def encode(self, message: Message, queue: str, extension: Extension | None = None) -> bytes:
        check_message(message)
        if message.retries:
            raise SerializeError("A pub/sub message cannot be retried: every subscriber would get it again")
        extension = extension or {}
        # A plain kombu producer names no type.
        if message.type != queue and extension.get("shape") != "plain":
            raise SerializeError(f"Pub/sub carries no type, so only the type {queue!r} can go to {queue!r}")
        if "embed" in extension or extension.get("shape") == "both":
            raise SerializeError("Pub/sub carries only a payload: no canvas, and not both args and kwargs")
        return json_text.dumps(_as_array(message.payload), for_php=True)


def queue_named_in(body: bytes) -> str:
    return str(_read_job(body).get("queue") or "")


def _read_job(body: bytes) -> dict[str, Any]:
    document = json_text.loads(body)
    if not isinstance(document, dict) or not isinstance(document.get("payload"), (dict, list)):
        raise SerializeError('The body is not a RabbitRun job: it has no "payload" object or list')
    return document


def _write_job(document: dict[str, Any], message: Message, extension: Extension | None) -> bytes:
    fields = {name: getattr(message, name) for name in ("id", "type", "created", "execute_at", "retries")}
    ours = {"v": EXTENSION_VERSION, **(extension or {}), _FIELDS: fields}
    return json_text.dumps(document | {"kombu": ours}, for_php=True)


def _as_array(payload: Any) -> Any:
    """RabbitRun's payloads are PHP arrays, never null."""
    return [] if payload is None else payload


def _id_in(value: Any) -> str | None:
    id = value.get("id") if isinstance(value, dict) else None
    return str(id) if type(id) in (int, str) else None
