"""File names, which carry a message's due time and lane, and a claim's time and owner."""

import hashlib
import json
import os
import re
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
_match_number = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII).match
_match_owner = re.compile(r"[0-9]+-py([0-9a-f]{16})\.[0-9]+~").match


def token() -> str:
    return os.urandom(8).hex()


def digest(text: str) -> str:
    """A safe file name for untrusted text."""
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()[:32]


def message_name(due: float, lane: int = 0) -> str:
    stem = f"{due_text(due)}-{token()}"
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
    claimed_at: float
    owner: str | None  # None for PHP, whose death nothing reports.
    name: str


def parse_claim(file_name: str) -> ClaimName | None:
    name = file_name.partition("~")[2]
    if not name.endswith(SUFFIX):
        return None
    owner = _match_owner(file_name)
    return ClaimName(_leading_number(file_name), owner[1] if owner else None, name)


def due_text(due: float) -> str:
    return f"{min(due, _LATEST_DUE) if due > 0 else 0:017.6f}"


def _leading_number(name: str) -> float:
    """As PHP casts text to a float."""
    number = _match_number(name)
    return float(number[0]) if number else 0.0
