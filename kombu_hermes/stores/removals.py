"""Tells those who remember messages that some may have been removed, by a purge, a cancel or a move."""

import uuid

from kombu_hermes.stores.base import Records

_TABLE, _KEY = "removals", "token"


def token(records: Records) -> str:
    """Text that stays the same until the next ``note``."""
    while (found := records.get(_TABLE, _KEY)) is None:
        records.swap(_TABLE, _KEY, None, uuid.uuid4().hex[:16])
    return found


def is_watched(records: Records) -> bool:
    return records.get(_TABLE, _KEY) is not None


def note(records: Records | None) -> None:
    """Call this after removing messages. It only deletes, so it leaves nothing where nobody watches."""
    if records is not None:
        records.delete(_TABLE, _KEY)
