"""Reads the usual Hermes envelope for a search, without building the parts that a search ignores."""

from typing import Any

import msgspec

from kombu_hermes.formats.base import EXTENSION_VERSION, Outline
from kombu_hermes.formats.json_text import MAX_NESTING

#: A longer body could hold a number with more digits than Python reads.
_LONGEST_BODY = 4300


class _Fields(msgspec.Struct, gc=False):
    """The fields of a message that a search looks at."""

    id: str
    type: str
    created: float
    payload: dict[str, Any] | list[Any] | None = None
    execute_at: float | None = None


class _Extension(msgspec.Struct, gc=False):
    """The version of the ``"kombu"`` key."""

    v: int


class _Envelope(msgspec.Struct, gc=False):
    """As much of a body as a search needs."""

    message: _Fields
    kombu: _Extension | None = None


_decode = msgspec.json.Decoder(_Envelope).decode


def skim(body: bytes) -> Outline | None:
    """None for all that is unusual, so that there is one judge of what is readable."""
    size = len(body)
    if size > 2 * MAX_NESTING and (size > _LONGEST_BODY or body.count(b"[") + body.count(b"{") > MAX_NESTING):
        return None
    try:
        # msgspec does not check the encoding of what it skips.
        envelope = _decode(body if body.isascii() else body.decode())
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    is_known = envelope.kombu is None or envelope.kombu.v == EXTENSION_VERSION
    return envelope.message if is_known and envelope.message.id else None
