"""Reads PHP's ``serialize()`` output as plain data. No name in the input is ever looked up or called."""

import re
from typing import Any, NamedTuple

from kombu_hermes.errors import SerializeError

#: The key under which an object's dict names its PHP class.
CLASS_KEY = "__class__"

MAX_DEPTH = 128
MAX_VALUES = 500_000
#: References cost nothing here, but whoever writes the result out, as JSON say, pays for each copy.
MAX_REPEATED_BYTES = 16 * 1024 * 1024

_TOKEN = re.compile(
    rb"""
      [sEOC]:(\d{1,10}):"
    | [irR]:([+-]?\d{1,19});
    | a:(\d{1,10}):\{
    | b:([01]);
    | d:(NAN|-?INF|[+-]?(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][+-]?\d{1,4})?);
    | N(;)
    """,
    re.VERBOSE,
)
_MEMBER_COUNT = re.compile(rb":(\d{1,10}):\{")


class BeyondLimits(SerializeError):
    """PHP may well read this, but it cannot be plain data of a bounded size."""


class Unserialized(NamedTuple):
    """What a serialized PHP value holds."""

    value: Any
    classes: frozenset[str]  # Of every object in it.


class _Slot(NamedTuple):
    """A finished value, with the size and height that it would have if its references were copies."""

    value: Any
    size: int
    height: int


def loads(data: bytes) -> Unserialized:
    """Arrays become lists or dicts with text keys, as in JSON. Objects and enums become dicts."""
    reader = _Reader(data)
    value = reader.read(0).value
    if reader.position != len(data):
        raise reader.malformed()
    return Unserialized(value, frozenset(reader.classes))


class _Reader:
    """Walks through one serialized value."""

    def __init__(self, data: bytes) -> None:
        self.position = 0
        self.classes: set[str] = set()
        self._data = data
        self._slots: list[_Slot | None] = []  # By reference number. None while the value is being read.
        self._numbered = MAX_VALUES + 1  # The last reference number that is certain.
        self._announced = 0
        self._repeated = 0

    def malformed(self) -> SerializeError:
        return SerializeError(f"The serialized PHP value is malformed near byte {self.position}")

    def read(self, depth: int) -> _Slot:
        start, repeated = self.position, self._repeated
        kind, argument = self._token()
        if kind == b"R":  # The one kind of value that gets no number of its own.
            return self._follow(int(argument), depth)
        number = len(self._slots)
        self._slots.append(None)
        value: Any
        height = 0
        if kind == b"r":
            value, _, height = self._follow(int(argument), depth)
        elif kind == b"a":
            value, height = self._array(int(argument), depth)
        elif kind == b"O":
            value, height = self._object(int(argument), depth)
        else:
            value = self._leaf(kind, argument)
        slot = self._slots[number] = _Slot(value, self.position - start + self._repeated - repeated, height)
        return slot

    def _leaf(self, kind: bytes, argument: bytes) -> Any:
        if kind == b"s":
            return self._text(int(argument), b'";')
        if kind == b"i":
            return int(argument)
        if kind == b"d":
            return float(argument)
        if kind == b"b":
            return argument == b"1"
        if kind == b"E":
            name, colon, case = self._text(int(argument), b'";').partition(":")
            if not colon:
                raise self.malformed()
            return {CLASS_KEY: name, "name": case}
        if kind == b"C":
            # The class wrote this text itself. Values inside it take reference numbers that we cannot count.
            self._numbered = min(self._numbered, len(self._slots))
            name, length = self._class_header(int(argument))
            return {CLASS_KEY: name, "serialized": self._text(length, b"}")}
        return None

    def _array(self, count: int, depth: int) -> tuple[Any, int]:
        members, height = self._members(count, depth)
        if all(key == index for index, key in enumerate(members)):
            return list(members.values()), height
        return {str(key): value for key, value in members.items()}, height

    def _object(self, name_length: int, depth: int) -> tuple[Any, int]:
        name, count = self._class_header(name_length)
        members, height = self._members(count, depth)
        return _plain_properties(name, members), height

    def _class_header(self, name_length: int) -> tuple[str, int]:
        name = self._text(name_length, b'"')
        found = _MEMBER_COUNT.match(self._data, self.position)
        if not found or not name:
            raise self.malformed()
        self.position = found.end()
        self.classes.add(name)
        return name, int(found[1])

    def _members(self, count: int, depth: int) -> tuple[dict[int | str, Any], int]:
        if count > len(self._data) - self.position:
            raise self.malformed()
        self._announced += count
        if self._announced > MAX_VALUES:
            raise BeyondLimits(f"it holds more than {MAX_VALUES} values")
        _check_depth(depth + 1)
        members = {}
        height = 0
        for _ in range(count):
            kind, argument = self._token()
            if kind not in (b"i", b"s"):
                raise self.malformed()
            key = self._leaf(kind, argument)
            slot = self.read(depth + 1)
            members[key] = slot.value
            height = max(height, slot.height)
        self._text(0, b"}")
        return members, height + 1

    def _follow(self, number: int, depth: int) -> _Slot:
        if number > self._numbered:
            raise BeyondLimits("it holds a reference past an object that serializes itself")
        if not 1 <= number <= len(self._slots):
            raise self.malformed()
        slot = self._slots[number - 1]
        if slot is None:
            raise BeyondLimits("it holds a value that contains itself")
        _check_depth(depth + slot.height)
        self._repeated += slot.size
        if self._repeated > MAX_REPEATED_BYTES:
            raise BeyondLimits(f"its references repeat more than {MAX_REPEATED_BYTES} bytes")
        return slot

    def _token(self) -> tuple[bytes, bytes]:
        found = _TOKEN.match(self._data, self.position)
        if not found:
            raise self.malformed()
        self.position = found.end()
        return found[0][:1], found[found.lastindex or 0]

    def _text(self, length: int, closing: bytes) -> str:
        end = self.position + length
        if not self._data.startswith(closing, end):
            raise self.malformed()
        try:
            text = self._data[self.position : end].decode()
        except UnicodeDecodeError:
            raise self.malformed() from None
        self.position = end + len(closing)
        return text


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BeyondLimits(f"it is nested deeper than {MAX_DEPTH} levels")


def _plain_properties(class_name: str, members: dict[int | str, Any]) -> dict[str, Any]:
    """Drop the visibility from each name. Of two with one name, an ancestor's becomes ``Ancestor::name``."""
    properties = {CLASS_KEY: class_name}
    inherited = []
    for key, value in members.items():
        name = str(key)
        owner = class_name
        if name.startswith("\0"):
            owner, _, name = name[1:].rpartition("\0")
        if owner in ("*", class_name) and name != CLASS_KEY:
            properties[name] = value
        else:
            inherited.append((owner, name, value))
    for owner, name, value in reversed(inherited):
        properties[f"{owner}::{name}" if name in properties else name] = value
    return properties
