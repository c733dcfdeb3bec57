"""What a job says about the lock of ShouldBeUnique. Often that is nothing, although it holds one."""

import contextlib
import re
from typing import Any, NamedTuple

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.laravel import fields_of
from kombu_hermes.formats.laravel_command import OBJECT_JOB, WRAPPERS, read_job
from kombu_hermes.formats.laravel_context import LOCK_ENTRY, entries, unserialized

LOCK_PREFIX = "laravel_unique_job:"
#: From 12.54, the key holds a hash of a job's own display name, which Python does not compute.
HASHED_KEY = re.compile(rf"{LOCK_PREFIX}[0-9a-f]{{32}}:")
_SIGNS = ("uniqueLockOwner", "shouldBeUnique", "uniqueFor", "uniqueId")


class LockClues(NamedTuple):
    """How to find the lock that one job may hold. Keys are without the cache's prefix."""

    names: tuple[str, ...]  # What its key may call it: its class, or its display name.
    keys: tuple[str, ...]  # What its key is, unless a uniqueId() method decides.
    is_key_stated: bool  # Laravel wrote the key into the job.
    is_declared: bool  # The job shows that it is unique.
    may_be_hashed: bool
    cache_store: str | None
    owner: str | None


def lock_clues(body: bytes) -> LockClues | None:
    """None for a job that cannot be unique."""
    document = fields_of(body) if b"CallQueuedHandler" in body else {}
    data = document.get("data")
    if document.get("job") != OBJECT_JOB or not isinstance(data, dict):
        return None
    command, shown = _text(data.get("commandName")), _text(document.get("displayName"))
    names = tuple(dict.fromkeys(name for name in (command, shown) if name))
    properties = _properties(document) if any(sign.encode() in body for sign in _SIGNS) else {}
    is_declared = any(properties.get(sign) for sign in _SIGNS)
    if command in WRAPPERS and not is_declared:
        return None
    owner = _text(properties.get("uniqueLockOwner"))
    hidden = unserialized({k: v for k, v in entries(document, "hidden").items() if k.startswith(LOCK_ENTRY)})
    key, store = _text(hidden.get(f"{LOCK_ENTRY}key")), _text(hidden.get(f"{LOCK_ENTRY}cache_store"))
    # A job that was dispatched inside a unique one inherits these entries, which then name the parent.
    if key and (
        key.startswith(tuple(f"{LOCK_PREFIX}{name}:" for name in names))
        or (owner and owner == hidden.get(f"{LOCK_ENTRY}lock_owner"))
    ):
        return LockClues(names, (key,), True, True, False, store, owner)
    may_be_hashed = len(names) > 1
    is_declared = is_declared or bool(may_be_hashed and key and HASHED_KEY.match(key))
    unique_id = properties.get("uniqueId")
    suffix = str(unique_id) if type(unique_id) in (str, int) else ""
    # Early releases put no colon before the id.
    keys = tuple(f"{LOCK_PREFIX}{name}{colon}{suffix}" for name in names for colon in (":", ""))
    return LockClues(names, keys, False, is_declared, may_be_hashed, None, owner)


def _properties(document: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(SerializeError):
        return read_job(document).payload or {}
    return {}


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
