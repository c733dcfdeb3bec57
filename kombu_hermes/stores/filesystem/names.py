"""File names, which carry a message's due time and lane, and a claim's time and owner."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

SUFFIX = ".json"
REASON_SUFFIX = ".reason"
#: Leaves room for a claim's prefix within the usual limit of 255 bytes.
LONGEST = 200

# One more digit would sort first, and PHP stops at the first name that is not yet due.
_LATEST_DUE = 9_999_999_999.0

is_hermes_queue = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,254}").fullmatch
is_hex = re.compile(r"[0-9a-f]+").fullmatch
is_blocked = re.compile(r"[0-9]{16}[0-9a-f]{8}(\.[0-9]+)?~").match
_match_usual = re.compile(r"[0-9]{10}\.[0-9]{6}-[0-9a-f]{16}(?:\.p([0-9]))?\.json").fullmatch
is_plain = re.compile(r"[0-9]{10}\.[0-9]{6}-[0-9a-f]{16}\.json").fullmatch
_match_number = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII).match
_match_owner = re.compile(r"[0-9]+-(py([0-9a-f]{16})\.[0-9]+)~").match


_match_device = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.IGNORECASE).fullmatch


def suits_windows(name: str) -> bool:
    """Windows takes some names for devices, and drops a dot at the end."""
    return not _match_device(name) and not name.endswith(".")


def token() -> str:
    return os.urandom(8).hex()


def digest(text: str) -> str:
    """A safe file name for untrusted text."""
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()[:32]


class _Stems:
    """Makes ``<due>-<random>``. A run of messages with one due time counts upwards, to keep its order."""

    def __init__(self) -> None:
        self._due = 0.0
        self._run: tuple[float, int, Iterator[int]] = (0.0, 0, itertools.count())

    def next(self, due: float) -> str:
        if due != self._due:  # The first of a run starts with 0, and the rest with a higher digit.
            self._due = due
            return f"{due_text(due)}-0{os.urandom(8).hex()[1:]}"
        run_due, pid, numbers = self._run
        if (run_due, pid) != (due, os.getpid()):
            numbers = itertools.count(2**60 + (int.from_bytes(os.urandom(8), "big") >> 1))
            self._run = (due, os.getpid(), numbers)
        return f"{due_text(due)}-{next(numbers):016x}"


_next_stem = _Stems().next


def message_name(due: float, lane: int = 0) -> str:
    stem = _next_stem(due)
    return f"{stem}.p{lane}{SUFFIX}" if lane else stem + SUFFIX


def is_unique(name: str) -> bool:
    """Whether the name has Hermes's random part. A hand-made one may be used twice."""
    return _match_usual(name) is not None


def sort_key(name: str) -> tuple[int, str]:
    """A message's lane, and a key that sorts by due time."""
    if usual := _match_usual(name):
        return int(usual[1] or 0), name
    return 0, f"{due_text(_leading_number(name))}/{name}"


def due_of(key: str) -> float:
    return float(key[:17])


def name_of(key: str) -> str:
    return key[18:] if key[17] == "/" else key


class ClaimName(NamedTuple):
    """The parts of a file's name in processing/."""

    claimed_at: float
    owner: str | None  # None for PHP, whose death nothing reports.
    label: str
    name: str


def parse_claim(file_name: str) -> ClaimName | None:
    name = file_name.partition("~")[2]
    if not name.endswith(SUFFIX):
        return None
    label, owner = found.groups() if (found := _match_owner(file_name)) else ("", None)
    return ClaimName(_leading_number(file_name), owner, label, name)


def due_text(due: float) -> str:
    return f"{due if 0 < due < _LATEST_DUE else _LATEST_DUE if due > 0 else 0:017.6f}"


def _leading_number(name: str) -> float:
    """As PHP casts text to a float."""
    number = _match_number(name)
    return float(number[0]) if number else 0.0
