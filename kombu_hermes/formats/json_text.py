"""JSON within the limits of PHP's ``json_decode``."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import msgspec

from kombu_hermes.errors import SerializeError

#: The deepest document that PHP reads with its default depth of 512.
MAX_NESTING = 511

_LONG_NUMBER = re.compile(rb"[0-9]{19}")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode
_encode_ascii = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_encode_unicode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False).encode
_decode_quickly = msgspec.json.Decoder().decode
_encode_quickly = msgspec.json.Encoder().encode


def loads(body: bytes) -> Any:
    try:
        document = _decode_quickly(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        # Python also reads lone surrogates and numbers beyond a float, and its errors never quote the body.
        document = _read(body)
    if nests_deeper(document, body, MAX_NESTING):
        raise _too_deep()
    return document


def _read(body: bytes) -> Any:
    try:
        return _decode(body.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise SerializeError(f"The body is not UTF-8, from byte {error.start}") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise SerializeError(f"The body is not JSON: {error}" if body else "The body is empty") from None


def dumps_private(document: Any) -> bytes:
    """``dumps`` for a body that only Python reads, where a float such as 1e16 may be spelled another way."""
    try:
        body = _encode_quickly(document)
        # msgspec also writes what JSON does not hold, such as a date or NaN. Those read back changed.
        is_faithful = body.isascii() and _decode_quickly(body) == document
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError, RecursionError):
        is_faithful = False
    if is_faithful and not nests_deeper(document, body, MAX_NESTING):
        return body
    return dumps(document, for_php=False)


def dumps(document: Any, *, for_php: bool) -> bytes:
    """Write compact JSON. With ``for_php``, refuse what PHP would reject or change."""
    try:
        body = (_encode_unicode if for_php else _encode_ascii)(document).encode()
    except UnicodeEncodeError:
        raise SerializeError("The message holds a lone surrogate, which PHP cannot read") from None
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as error:
        raise SerializeError(f"The message cannot be written as JSON: {error}") from None
    if nests_deeper(document, body, MAX_NESTING):
        raise _too_deep()
    if for_php and _LONG_NUMBER.search(body) and _holds_huge_integer(document):
        raise SerializeError("The message holds an integer beyond 64 bits, which PHP would round")
    return body


def nests_deeper(document: Any, text: bytes, limit: int) -> bool:
    """Whether more than ``limit`` containers nest. The JSON ``text`` settles most cases without a walk."""
    if len(text) <= 2 * limit or text.count(b"[") + text.count(b"{") <= limit:
        return False
    return sum(1 for _ in _levels(document)) > limit


def _levels(document: Any) -> Iterator[list[Any]]:
    """The values inside the containers at each depth."""
    values = [document]
    while containers := [value for value in values if isinstance(value, (dict, list, tuple))]:
        values = [
            value for each in containers for value in (each.values() if isinstance(each, dict) else each)
        ]
        yield values


def _holds_huge_integer(document: Any) -> bool:
    return any(
        isinstance(value, int) and not -(2**63) <= value < 2**63
        for values in _levels(document)
        for value in values
    )


def _too_deep() -> SerializeError:
    return SerializeError(f"The message is nested deeper than {MAX_NESTING} levels, envelope included")
