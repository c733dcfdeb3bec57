"""Revokes of delayed tasks. Workers remember one for three hours, and the store for as long as needed."""

import contextlib
import json
from collections.abc import Iterator

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.hermes import numeric
from kombu_hermes.stores.base import Records, Store
from kombu_hermes.stores.values import State
from kombu_hermes.transport.codec.encode import Outgoing
from kombu_hermes.transport.codec.shapes import JSON

#: From a task's id to the time at which to check whether it still waits.
TABLE = "revoked"
GRACE_SECONDS = 3 * 3600.0


def note(records: Records, exchange: str, outgoing: Outgoing) -> None:
    """Record a broadcast revoke as it is sent, so that it holds even if no worker is running."""
    if not exchange.endswith(".pidbox") or exchange.startswith("reply.") or outgoing.content_type != JSON:
        return
    command = json.loads(outgoing.body)
    is_revoke = isinstance(command, dict) and command.get("method") == "revoke"
    if is_revoke and not command.get("destination") and not command.get("pattern"):
        ids = command["arguments"].get("task_id") or []
        check_at = repr(records.now() + GRACE_SECONDS)
        for id in ids if isinstance(ids, list) else [ids]:
            records.set(TABLE, str(id), check_at)


def sweep(broker: Broker, store: Store) -> Iterator[None]:
    """Forget the old revokes whose task has gone. Yields after each message, so that it can run in slices."""
    records, browser = store.records, store.browser
    if records is None or browser is None:
        return
    now = records.now()
    old = {id for id, check_at in records.all(TABLE).items() if (numeric(check_at) or 0) < now}
    for queue in store.queues() if old else ():
        for state in (State.DELAYED, State.READY, State.IN_FLIGHT):  # The order in which a message moves.
            for stored in browser.scan(queue, state):
                with contextlib.suppress(SerializeError):
                    message = broker.unpack(stored).message
                    if message.id in old and message.execute_at is not None:
                        old.remove(message.id)
                        records.set(TABLE, message.id, repr(max(message.execute_at, now) + GRACE_SECONDS))
                yield
    for id in old:
        records.delete(TABLE, id)
