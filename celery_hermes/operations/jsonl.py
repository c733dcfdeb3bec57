"""Messages from a file: JSON Lines, or a JSON array such as ``show --json`` prints."""

import codecs
import difflib
import io
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from celery_hermes.operations.resending import extension_in
from celery_hermes.operations.text import parse_duration, parse_time
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats import json_text
from kombu_hermes.formats.base import Extension
from kombu_hermes.formats.hermes import HermesFormat
from kombu_hermes.message import Message

_FIELDS = ("type", "payload", "id", "priority", "countdown", "eta")
#: A string, or a brace. A lone quote begins a string that does not end.
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[{}"]')
_GAP = re.compile(r"[][,\s\ufeff]*")
_EXPECTED = 'Expected an object such as {"type": "report.export", "payload": {}}'
_CHUNK = 65536


class FileEntry(NamedTuple):
    """One message of a file."""

    message: Message
    priority: int | None = None
    #: The queue in which ``show`` found it.
    origin: str | None = None
    #: The rest of a Celery task.
    extension: Extension | None = None


def read_entries(file: IO[bytes], max_length: int) -> Iterator[tuple[int, str]]:
    """Each message's text, with the number of its first line. The file is UTF-8 or PowerShell's UTF-16."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    is_utf16 = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = io.TextIOWrapper(buffered, "utf-16" if is_utf16 else "utf-8", errors="surrogateescape")
    try:
        number, start = 1, text.read(1)
        while start.isspace() or start == "\ufeff":
            number, start = number + (start == "\n"), text.read(1)
        start += text.readline(_CHUNK)
        yield from (_values if _is_spread(start) else _lines)(text, start, number, max_length)
    except UnicodeError:
        raise SerializeError("The file begins as UTF-16, but is cut short or damaged") from None
    finally:
        if not file.closed:
            text.detach().detach()  # The file is the caller's to close.


def _is_spread(first_line: str) -> bool:
    """An object that is alone on its line is JSON Lines, where one bad line must not hide the next."""
    if end := _end_of_object(first_line):
        return first_line[end:].lstrip().startswith((",", "{"))
    goes_on = first_line.startswith("{") and first_line.rstrip().endswith((",", ":", "{", "["))
    return goes_on or re.match(r"\[\s*(\{|\]|$)", first_line) is not None


def _lines(text: IO[str], start: str, first: int, max_length: int) -> Iterator[tuple[int, str]]:
    start += "" if start.endswith("\n") else text.readline(max_length + 2)
    lines = itertools.chain([start], iter(lambda: text.readline(max_length + 2), ""))
    for number, line in enumerate(lines, first):
        if len(line.rstrip("\n")) > max_length:
            raise SerializeError(f"Line {number} is longer than max_message_bytes, {max_length}")
        # Files that were joined with cat have a byte order mark in the middle too.
        if line := line.lstrip("\ufeff").strip():
            yield number, line


def _values(text: IO[str], pending: str, number: int, max_length: int) -> Iterator[tuple[int, str]]:
    """The objects in arrays, or one after another, however they are spread over lines."""
    open_arrays = 0
    while True:
        gap = _GAP.match(pending).group()  # type: ignore[union-attr]
        number, pending = number + gap.count("\n"), pending[len(gap) :]
        open_arrays += gap.count("[") - gap.count("]")
        if end := _end_of_object(pending):
            yield number, pending[:end]
            number, pending = number + pending.count("\n", 0, end), pending[end:]
        elif pending and not pending.startswith("{"):
            raise SerializeError(f"Line {number}: {_EXPECTED}")
        elif len(pending) > max_length:
            raise SerializeError(
                f"Line {number} begins a message longer than max_message_bytes, {max_length}"
            )
        elif more := text.read(max(_CHUNK, len(pending))):
            pending += more
        elif pending or open_arrays > 0:  # The rest of a file that was partly sent only closes one.
            raise SerializeError(f"Line {number}: the file is cut short, or a bracket or a quote is missing")
        else:
            return


def _end_of_object(text: str) -> int | None:
    depth = 0
    for token in _TOKEN.finditer(text) if text.startswith("{") else ():
        if token.group() == '"':
            break
        depth += {"{": 1, "}": -1}.get(token.group(), 0)
        if not depth:
            return token.end()
    return None


def parse_entry(text: str, now: float, due: float | None) -> FileEntry:
    """The entry's own time overrides ``due``."""
    body = text.encode(errors="surrogateescape")
    fields = json_text.loads(body)
    if not isinstance(fields, dict):
        raise SerializeError(_EXPECTED)
    if fields.keys() - {"kombu"} == {"message"}:
        message = _from_envelope(body, fields["message"], due)
        return FileEntry(message, extension=extension_in(fields, message))
    if fields.keys() >= {"queue", "state", "unreadable"}:
        return _from_listing(fields, now, due)
    for name in sorted(fields.keys() - _FIELDS):
        nearest = difflib.get_close_matches(name[:100], _FIELDS, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The fields are {', '.join(_FIELDS)}"
        raise SerializeError(f"Unknown field {name[:100]!r}. {hint}")
    fields = {name: value for name, value in fields.items() if value != ""}  # A spreadsheet's empty cell.
    due = _due(fields.get("countdown"), fields.get("eta"), now, due)
    message = Message(fields.get("type", ""), fields.get("payload"), _id(fields.get("id")), None, due)
    return FileEntry(message, _priority(fields.get("priority")))


def _id(value: Any) -> Any:
    """A data frame writes 7 as 7.0. A float beyond 2**53 may have lost digits, and is refused later."""
    is_whole = type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53)
    return str(int(value)) if is_whole else value


def _priority(value: Any) -> int | None:
    """A spreadsheet or a data frame writes 100 as 100.0 or "100"."""
    if value is None:
        return None
    if whole := re.fullmatch(r"\s*(-?[0-9]{1,18})(\.0*)?\s*", str(value)):
        return int(whole[1])
    raise SerializeError("The priority must be a whole number")


def _from_listing(fields: dict[str, Any], now: float, due: float | None) -> FileEntry:
    if "payload" not in fields:
        raise SerializeError("This is from list --json, which leaves out the payload. Use show --json")
    if problem := fields["unreadable"] or fields.get("php_only"):
        raise SerializeError(f"This message cannot be written again: {problem!s:.200}")
    if fields.get("revoked"):
        raise SerializeError('This task was revoked. Leave it out, or set "revoked" to false to have it run')
    if isinstance(own := fields.get("due"), (int, float)) and own > now:
        due = own
    context = fields["context"] if isinstance(fields.get("context"), dict) else {}
    message = Message(fields.get("type", ""), fields["payload"], fields.get("id"), None, due, context=context)
    return FileEntry(message, None, str(fields["queue"]), extension_in(fields, message))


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
