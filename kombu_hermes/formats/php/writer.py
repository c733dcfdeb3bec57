"""Writes what PHP's ``unserialize()`` reads.

Only the classes below make PHP build an object of the caller's choice. A dict is always an array, whatever
its keys, so data from outside cannot name a class.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.php.reader import MAX_DEPTH

_LABEL = r"[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*"
_CLASS_NAME = re.compile(rf"\\?({_LABEL}(?:\\{_LABEL})*)", re.ASCII)


@dataclass(frozen=True)
class PhpObject:
    """An instance of a PHP class. Its constructor does not run."""

    class_name: str
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class PhpEnum:
    """A case of a PHP enum, by its name."""

    class_name: str
    case: str


@dataclass(frozen=True)
class Protected:
    """The value of a protected property."""

    value: Any = field(repr=False)


@dataclass(frozen=True)
class Private:
    """The value of a private property. ``owner`` is the class that declares it, if that is an ancestor."""

    value: Any = field(repr=False)
    owner: str | None = None


def dumps(value: Any) -> str:
    try:
        return _write(value, 0)
    except UnicodeEncodeError:
        raise SerializeError("The message holds a lone surrogate, which PHP cannot read") from None


def class_name(name: str) -> str:
    """Check a class's name, and drop its leading backslash."""
    found = _CLASS_NAME.fullmatch(name) if isinstance(name, str) else None
    if not found:
        raise SerializeError(f"{name!r:.200} is not the name of a PHP class")
    return found[1]


def _write(value: Any, depth: int) -> str:
    if value is None:
        return "N;"
    if isinstance(value, bool):
        return f"b:{value:d};"
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise SerializeError("The message holds an integer beyond 64 bits, which PHP would round")
        return f"i:{int(value)};"
    if isinstance(value, float):
        return f"d:{float(value)!r};" if math.isfinite(value) else f"d:{str(value).upper()};"
    if isinstance(value, str):
        return f"s:{_quoted(value)};"
    if isinstance(value, (list, tuple)):
        return f"a:{_members(enumerate(value), depth)}"
    if isinstance(value, Mapping):
        return f"a:{_members(value.items(), depth)}"
    if isinstance(value, PhpEnum):
        return f"E:{_quoted(f'{class_name(value.class_name)}:{value.case}')};"
    if isinstance(value, datetime):
        return _write(_date(value), depth)
    if isinstance(value, PhpObject):
        name = class_name(value.class_name)
        properties = (_mangled(name, *each) for each in value.properties.items())
        return f"O:{_quoted(name)}:{_members(properties, depth)}"
    if isinstance(value, (Protected, Private)):
        raise SerializeError(f"{type(value).__name__} marks a property of an object, not a value inside one")
    raise SerializeError(f"A value of type {type(value).__name__} cannot be written for PHP")


def _members(members: Iterable[tuple[Any, Any]], depth: int) -> str:
    if depth >= MAX_DEPTH:
        raise SerializeError(f"The job is nested deeper than {MAX_DEPTH} levels")
    written = []
    for key, value in members:
        if isinstance(key, bool) or not isinstance(key, (int, str)):
            raise SerializeError(f"A PHP array's key must be text or an integer, not {type(key).__name__}")
        written.append(_write(key, depth) + _write(value, depth + 1))
    return f"{len(written)}:{{{''.join(written)}}}"


def _quoted(text: str) -> str:
    return f'{len(text.encode())}:"' + text + '"'


def _mangled(owner: str, name: str, value: Any) -> tuple[str, Any]:
    if not isinstance(name, str) or "\0" in name:
        raise SerializeError("A property's name must be text without a NUL. Use Protected or Private")
    if isinstance(value, Protected):
        return f"\0*\0{name}", value.value
    if isinstance(value, Private):
        return f"\0{class_name(value.owner or owner)}\0{name}", value.value
    return name, value


def _date(moment: datetime) -> PhpObject:
    utc = moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment
    fields = {"date": utc.isoformat(" ", "microseconds"), "timezone_type": 3, "timezone": "UTC"}
    return PhpObject("DateTimeImmutable", fields)
