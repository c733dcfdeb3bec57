"""A Celery task in a file. Its payload alone lacks its canvas, its headers, and any body that is not JSON."""

import json
from typing import Any

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.base import Envelope, Extension
from kombu_hermes.formats.hermes import read_extension
from kombu_hermes.message import Message
from kombu_hermes.transport.codec import shapes
from kombu_hermes.transport.codec.decode import Parts, to_kombu
from kombu_hermes.transport.codec.encode import Outgoing, plain_value

#: These tell of the message's earlier life, as its count of retries does.
_LEFT_OUT = ("route", "handlers")


def extension_in(fields: dict[str, Any], message: Message) -> Extension | None:
    """The ``"kombu"`` key to send with the message. Raises SerializeError if the two do not fit together."""
    given = read_extension(fields)
    if given is None or "shape" not in given:
        return None
    parts = to_kombu(Envelope(message, given), "", None)
    if (
        parts.body is not None
        and message.payload is not None
        and message.payload != _payload_in(parts, given)
    ):
        raise SerializeError(
            'The payload was changed, but what runs is the body in the "kombu" key. '
            "To send the payload as JSON, remove that key"
        )
    kept = {name: value for name, value in given.items() if name not in _LEFT_OUT}
    # The entry says when the task is due, and an older eta would make it wait again in the worker.
    return kept | {
        "headers": {name: each for name, each in given.get("headers", {}).items() if name != "eta"}
    }


def _payload_in(parts: Parts, extension: Extension) -> Any:
    value = plain_value(
        Outgoing(parts.body or b"", parts.content_type, parts.content_encoding, parts.headers, {})
    )
    try:
        payload = shapes.as_payload(*value[:2]) if extension["shape"] == shapes.OPAQUE_CALL else value
        return json.loads(json.dumps(payload))
    except (LookupError, TypeError, ValueError):
        return None
