"""Unique: each key names its message, and counts for nothing once that message has gone.

A sender writes the key as pending, stores the message, and confirms the key. Workers free keys promptly, but
nothing depends on that: a sender that meets a key looks for its message.
"""

import json
import time
from collections.abc import Callable
from typing import NamedTuple

from celery_hermes.limits.presence import missing
from kombu_hermes.broker import Broker
from kombu_hermes.stores import removals
from kombu_hermes.stores.base import Records
from kombu_hermes.transport.routing import revokes

TABLE = "unique"
#: The header in which a task carries the digest of its key.
HEADER = "hermes_unique"
#: How long other senders wait for one that may have died.
_PENDING_SECONDS = 2.0
_POLL_SECONDS = 0.005
#: How many messages a sender reads before it believes a key, unless messages have been removed since.
_QUICK_LOOK = 200
_SWEEP_AFTER_SECONDS = 10.0


class KeyOwner(NamedTuple):
    """One key's record."""

    id: str
    queue: str
    since: float
    expires: float | None
    #: What ``removals.token`` gave when the message was last known to be there. None while it is pending.
    token: str | None

    @classmethod
    def parse(cls, text: str) -> "KeyOwner":
        return cls(*json.loads(text)[1:])

    def to_text(self) -> str:
        return json.dumps([1, *self])


def send_once(
    broker: Broker, key: str, id: str, queue: str, expires: float | None, send: Callable[[], object]
) -> str | None:
    """Call ``send`` unless a live message has this key. If one has, return its id."""
    records = broker.records
    while True:
        old = records.get(TABLE, key)
        if old is not None:
            owner = KeyOwner.parse(old)
            if owner.token is None and abs(records.now() - owner.since) < _PENDING_SECONDS:
                time.sleep(_POLL_SECONDS)
                continue
            if _is_live(broker, key, owner):
                return owner.id
        own, token = KeyOwner(id, queue, records.now(), expires, None), removals.token(records)
        if records.swap(TABLE, key, old, own.to_text()):
            break
    try:
        send()
    except Exception:
        records.swap(TABLE, key, own.to_text(), None)
        raise
    records.swap(TABLE, key, own.to_text(), own._replace(token=token).to_text())
    return None


def free(records: Records, key: str, id: str) -> None:
    """A key that has passed to a later message stays."""
    while (text := records.get(TABLE, key)) and KeyOwner.parse(text).id == id:
        if records.swap(TABLE, key, text, None):
            return


def sweep(broker: Broker) -> None:
    """Free the keys that no worker did, as when PHP took their messages."""
    records = broker.records
    found, now = records.all(TABLE), records.now()
    owners = {key: KeyOwner.parse(text) for key, text in found.items()}
    old = {key: each.id for key, each in owners.items() if each.since < now - _SWEEP_AFTER_SECONDS}
    gone = missing(broker, old.values())
    for key, id in old.items():
        if id in gone:
            records.swap(TABLE, key, found[key], None)


def _is_live(broker: Broker, key: str, owner: KeyOwner) -> bool:
    records = broker.records
    if (owner.expires is not None and owner.expires <= time.time()) or records.get(revokes.TABLE, owner.id):
        return False
    token = removals.token(records)
    if missing(broker, [owner.id], owner.queue, _QUICK_LOOK if token == owner.token else None):
        return False
    if token != owner.token:
        records.swap(TABLE, key, owner.to_text(), owner._replace(token=token).to_text())
    return True
