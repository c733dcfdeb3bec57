"""The Hermes JSON envelope, as written by Hermes 1.x to 6.x."""

import math
import re
from typing import Any

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats import json_text, skimming
from kombu_hermes.formats.base import EXTENSION_VERSION, Envelope, Extension, Format, Outline
from kombu_hermes.message import Message

_NUMERIC = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_MICROTIME = re.compile(r"(0\.\d{1,20}) (\d{1,20})", re.ASCII)


class HermesFormat(Format):
    """Reads and writes Hermes's envelope."""

    def __init__(self, *, for_php: bool) -> None:
        self._for_php = for_php

    def decode(self, body: bytes, queue: str) -> Envelope:
        document = json_text.loads(body)
        fields = document.get("message") if isinstance(document, dict) else None
        if not isinstance(fields, dict):
            raise SerializeError('The body is not a Hermes envelope: it has no "message" object')
        id, type, payload = fields.get("id"), fields.get("type"), fields.get("payload")
        if id.__class__ not in (str, int):
            raise SerializeError('The envelope\'s "id" is missing, or is not text')
        if not isinstance(type, str):
            raise SerializeError('The envelope\'s "type" is missing, or is not text')
        message = Message(
            type,
            payload if isinstance(payload, (dict, list)) else None,
            str(id),
            _created(fields.get("created")),
            numeric(fields.get("execute_at")),
            int(numeric(fields.get("retries")) or 0),
        )
        return Envelope(message, read_extension(document))

    def skim(self, body: bytes) -> Outline | None:
        return skimming.skim(body)

    def encode(self, message: Message, queue: str, extension: Extension | None = None) -> bytes:
        check_message(message)
        document: dict[str, Any] = {
            "message": {
                "id": message.id,
                "type": message.type,
                "created": _php_time(message.created),
                "payload": message.payload,
                "execute_at": None if message.execute_at is None else _php_time(message.execute_at),
                "retries": message.retries,
            }
        }
        if extension is not None:
            document["kombu"] = extension
        return json_text.dumps(document, for_php=True) if self._for_php else json_text.dumps_private(document)


def check_message(message: Message) -> None:
    """Refuse a message that would read back as something else."""
    if not isinstance(message.type, str) or not message.type:
        raise SerializeError("A message's type must be text that is not empty")
    if not isinstance(message.id, str):
        raise SerializeError(f"A message's id must be text, not {type(message.id).__name__}")
    if type(message.retries) is not int:
        raise SerializeError(f"A message's retries must be an integer, not {type(message.retries).__name__}")
    if message.payload is not None and not isinstance(message.payload, (dict, list, tuple)):
        raise SerializeError(
            f"A payload must be a dict, a list or None, not {type(message.payload).__name__}: "
            "PHP would read it as null"
        )


def read_extension(document: dict[str, Any]) -> Extension | None:
    """The ``"kombu"`` key of any JSON envelope."""
    extension = document.get("kombu")
    if extension is None:
        return None
    if not isinstance(extension, dict) or extension.get("v") != EXTENSION_VERSION:
        raise SerializeError(
            f'The "kombu" key is not in format version {EXTENSION_VERSION}. '
            "If a newer kombu-hermes wrote it, upgrade this one and replay the message"
        )
    return extension


def numeric(value: Any) -> float | None:
    """A finite number by PHP's ``is_numeric``, or None."""
    if type(value) is not float:
        if type(value) is not int and not (type(value) is str and _NUMERIC.fullmatch(value)):
            return None
        value = float(str(value))  # A huge integer overflows by itself, but is infinite as text.
    return value if math.isfinite(value) else None


def _created(value: Any) -> float:
    created = numeric(value)
    if created is not None:
        return created
    if isinstance(value, str) and (microtime := _MICROTIME.fullmatch(value)):
        return float(microtime[2] + microtime[1][1:])
    raise SerializeError('The envelope\'s "created" is missing, or is not a Unix time')


def _php_time(seconds: float) -> float:
    return int(seconds) if seconds.is_integer() and abs(seconds) < 1e15 else seconds
