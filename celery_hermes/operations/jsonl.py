"""Messages from JSON Lines."""

import codecs
import difflib
import io
import itertools
from collections.abc import Iterator
from typing import IO, Any

from celery_hermes.operations.text import parse_duration, parse_time
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats import json_text
from kombu_hermes.formats.hermes import HermesFormat
from kombu_hermes.message import Message

_FIELDS = ("type", "payload", "id", "priority", "countdown", "eta")


def read_lines(file: IO[bytes], max_length: int) -> Iterator[tuple[int, str]]:
    """Number the lines that are not blank. They may end in any way, and be UTF-8 or PowerShell's UTF-16."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    is_utf16 = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = io.TextIOWrapper(buffered, "utf-16" if is_utf16 else "utf-8", errors="surrogateescape")
    try:
        for number in itertools.count(1):
            try:
                line = text.readline(max_length + 2)
            except UnicodeError:
                raise SerializeError("The file begins as UTF-16, but is cut short or damaged") from None
            if not line:
                return
            if len(line.rstrip("\n")) > max_length:
                raise SerializeError(f"Line {number} is longer than max_message_bytes, {max_length}")
            # Files that were joined with cat have a byte order mark in the middle too.
            if line := line.lstrip("\ufeff").strip():
                yield number, line
    finally:
        text.detach().detach()  # The file is the caller's to close.


def parse_line(line: str, now: float, due: float | None) -> tuple[Message, int | None]:
    """A message, and its priority if the line gives one. The line's own time overrides ``due``."""
    body = line.encode(errors="surrogateescape")
    fields = json_text.loads(body)
    if not isinstance(fields, dict):
        raise SerializeError('Expected an object such as {"type": "report.export", "payload": {}}')
    if fields.keys() == {"message"}:
        return _from_envelope(body, fields["message"], due), None
    for name in sorted(fields.keys() - _FIELDS):
        nearest = difflib.get_close_matches(name[:100], _FIELDS, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The fields are {', '.join(_FIELDS)}"
        raise SerializeError(f"Unknown field {name[:100]!r}. {hint}")
    if (priority := fields.get("priority")) is not None and type(priority) is not int:
        raise SerializeError("The priority must be a whole number")
    due = _due(fields.get("countdown"), fields.get("eta"), now, due)
    id = fields.get("id")
    message = Message(
        fields.get("type", ""), fields.get("payload"), str(id) if type(id) is int else id, None, due
    )
    return message, priority


def _from_envelope(body: bytes, fields: Any, due: float | None) -> Message:
    found = HermesFormat(for_php=True).decode(body, "").message
    # The payload as written: decoding turns a bad one into null, and encoding refuses it.
    due = due if found.execute_at is None else found.execute_at
    return Message(found.type, fields.get("payload"), found.id, found.created, due, found.retries)


def _due(countdown: Any, eta: Any, now: float, default: float | None) -> float | None:
    if countdown is not None and eta is not None:
        raise SerializeError("Give either countdown or eta, not both")
    try:
        if countdown is not None:
            return now + parse_duration(f"{countdown:f}" if type(countdown) is float else str(countdown))
        return default if eta is None else parse_time(str(eta))
    except ValueError as error:
        raise SerializeError(f"Bad {'eta' if countdown is None else 'countdown'}: {error}") from None
