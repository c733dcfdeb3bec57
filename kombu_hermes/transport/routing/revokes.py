"""Revokes of delayed tasks. Workers remember one for three hours, and the store for as long as needed."""

import contextlib
import time
from collections.abc import Iterator

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.hermes import numeric
from kombu_hermes.message import Message
from kombu_hermes.stores.base import Records, Store
from kombu_hermes.stores.values import State
from kombu_hermes.transport.codec.encode import Outgoing, plain_value

#: From a task's id to the time at which to check whether it still waits.
TABLE = "revoked"
#: From a task's id to the time of the revoke.
_TIMES = "revoked_at"
GRACE_SECONDS = 3 * 3600.0


def is_for_workers(exchange: str) -> bool:
    """Whether this is the exchange of remote control's commands."""
    return exchange.endswith(".pidbox") and not exchange.startswith("reply.")


def note(records: Records, outgoing: Outgoing) -> None:
    """Record a broadcast revoke as it is sent, so that it holds even if no worker is running."""
    try:
        command = plain_value(outgoing)
    except SerializeError:  # A revoke holds nothing but plain data.
        return
    is_revoke = isinstance(command, dict) and command.get("method") == "revoke"
    if is_revoke and not command.get("destination") and not command.get("pattern"):
        ids = command["arguments"].get("task_id") or []
        check_at = repr(records.now() + GRACE_SECONDS)
        for id in map(str, ids if isinstance(ids, (list, tuple, set)) else [ids]):
            records.set(_TIMES, id, repr(time.time()))
            records.set(TABLE, id, check_at)


def is_revoked(records: Records, message: Message) -> bool:
    """Only a message that had to wait is worth the read."""
    return message.execute_at is not None and is_recorded(records, message)


def is_recorded(records: Records, message: Message) -> bool:
    """A task that was sent after the revoke only shares the id. A retry is the same task, whenever it is."""
    if records.get(TABLE, message.id) is None:
        return False
    revoked_at = numeric(records.get(_TIMES, message.id))
    return revoked_at is None or message.created <= revoked_at or message.retries > 0


def forget(records: Records, id: str) -> None:
    records.delete(TABLE, id)
    records.delete(_TIMES, id)


def copy(source: Records, target: Records, id: str) -> None:
    """For a revoked message that moves to another store."""
    for table in (_TIMES, TABLE):
        if (value := source.get(table, id)) is not None:
            target.set(table, id, value)


def sweep(broker: Broker, store: Store) -> Iterator[None]:
    """Forget the old revokes whose task has gone. Yields after each message, so that it can run in slices."""
    records, browser = store.records, store.browser
    if records is None or browser is None:
        return
    now = records.now()
    old = {id for id, check_at in records.all(TABLE).items() if (numeric(check_at) or 0) < now}
    for queue in store.queues() if old else ():
        # The states are read in the order in which a message moves, so that none is missed.
        for state in (State.DELAYED, State.BLOCKED, State.READY, State.IN_FLIGHT):
            for stored in browser.scan(queue, state):
                with contextlib.suppress(SerializeError):
                    message = broker.unpack(stored).message
                    waits = message.execute_at is not None or state in (State.DELAYED, State.BLOCKED)
                    if message.id in old and waits:
                        old.remove(message.id)
                        records.set(
                            TABLE, message.id, repr(max(message.execute_at or 0, now) + GRACE_SECONDS)
                        )
                yield
    for id in old:
        forget(records, id)
