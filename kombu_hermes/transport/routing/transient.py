"""Control, event and reply queues, which must not outlive their users, however those end.

Each has a record with a deadline. Its users push the deadline on, and anybody collects it once that passes.
"""

import json
import time
import uuid
from dataclasses import asdict, dataclass

from kombu_hermes.formats.hermes import numeric
from kombu_hermes.stores.base import Records, Store
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Item
from kombu_hermes.transport.routing.bindings import Bindings

TABLE = "transient"
#: How long a queue with no ``x-expires`` waits for its first consumer.
UNUSED_SECONDS = 86400.0
_SHORTEST_LEASE, _LONGEST_LEASE = 5.0, 60.0
_CLOCK_SECONDS = 60.0


@dataclass(frozen=True)
class Lifetime:
    """How long a transient queue and its messages last, as it was declared."""

    auto_delete: bool = False
    expires: float | None = None
    message_ttl: float | None = None
    #: It was declared as durable too, so it goes only once it is empty.
    keeps_messages: bool = False

    @property
    def lease(self) -> float:
        """How long after a user's last sign of life it counts as dead."""
        return min(max(self.expires or _LONGEST_LEASE, _SHORTEST_LEASE), _LONGEST_LEASE)


class TransientQueues:
    """The transient queues of a store, as one user of them sees them."""

    def __init__(self, store: Store, records: Records, user: str | None = None) -> None:
        self._store = store
        self._records = records
        self._bindings = Bindings(records)
        self.user = user or uuid.uuid4().hex
        self._clock_offset = 0.0
        self._clock_read_at = -_CLOCK_SECONDS

    def now(self) -> float:
        """The store's clock: machines may disagree by more than an event's time to live."""
        if time.monotonic() - self._clock_read_at >= _CLOCK_SECONDS:
            self._clock_offset = self._records.now() - time.time()
            self._clock_read_at = time.monotonic()
        return time.time() + self._clock_offset

    def lifetime(self, queue: str) -> Lifetime | None:
        """None if there is no such queue. One that has expired is deleted here."""
        record = self._records.get(TABLE, queue)
        if record is None:
            return None
        lifetime, deadline = _parse(record)
        return None if deadline < self.now() and self._end(queue, lifetime) else lifetime

    def names(self) -> list[str]:
        now = self.now()
        return [queue for queue, record in self._records.all(TABLE).items() if _parse(record)[1] >= now]

    def touch(self, queue: str, lifetime: Lifetime) -> None:
        """Make the queue. If it exists and has no consumer, start its time to expiry again."""
        if self.lifetime(queue) is None or not self._live_users(queue):
            self._write(queue, lifetime, lifetime.expires or UNUSED_SECONDS)

    def hold(self, queue: str, lifetime: Lifetime) -> None:
        """Keep the queue for one more lease."""
        self._write(queue, lifetime, lifetime.lease + (0 if lifetime.auto_delete else lifetime.expires or 0))
        self._records.set(_users(queue), self.user, repr(self.now() + lifetime.lease))

    def leave(self, queue: str, lifetime: Lifetime) -> None:
        self._records.delete(_users(queue), self.user)
        if not self._live_users(queue):
            if lifetime.auto_delete:
                self._end(queue, lifetime)
            else:
                self.touch(queue, lifetime)

    def put(self, queue: str, item: Item) -> None:
        self._store.put(TRANSIENT_PREFIX + queue, item)
        if self._records.get(TABLE, queue) is None:  # It was deleted meanwhile, and the put made it again.
            self._store.delete(TRANSIENT_PREFIX + queue)

    def delete(self, queue: str) -> None:
        """The record is deleted near the end, so that after a crash the next sweep still finds the queue."""
        self._bindings.forget(queue)
        for user in self._records.all(_users(queue)):
            self._records.delete(_users(queue), user)
        self._store.delete(TRANSIENT_PREFIX + queue)
        self._records.delete(TABLE, queue)
        self._store.delete(TRANSIENT_PREFIX + queue)  # For a put that saw the record just before it went.

    def sweep(self) -> None:
        now = self.now()
        for queue, record in self._records.all(TABLE).items():
            if _parse(record)[1] < now:
                self.lifetime(queue)  # This reads the record again, and deletes the queue if it is still old.

    def has_other_users(self, queue: str) -> bool:
        return bool(self._live_users(queue) - {self.user})

    def _end(self, queue: str, lifetime: Lifetime) -> bool:
        """Delete a queue that nobody uses. False if work waits in it, and it has been given more time."""
        if lifetime.keeps_messages and self._holds_work(queue):
            self._write(queue, lifetime, lifetime.lease)
            return False
        self.delete(queue)
        return True

    def _holds_work(self, queue: str) -> bool:
        """What a fanout or a topic delivers is one listener's copy, and would pile up for ever."""
        counts = self._store.counts(TRANSIENT_PREFIX + queue)
        is_direct = all(each.exchange_type == "direct" for each in self._bindings.of_queue(queue))
        return is_direct and bool(counts.ready or counts.delayed or counts.in_flight)

    def _live_users(self, queue: str) -> set[str]:
        now, deadlines = self.now(), self._records.all(_users(queue))
        return {user for user, deadline in deadlines.items() if (numeric(deadline) or 0) >= now}

    def _write(self, queue: str, lifetime: Lifetime, seconds: float) -> None:
        terms = asdict(lifetime)
        record = {"terms": terms, "deadline": self.now() + seconds}
        if terms.pop("keeps_messages"):  # Version 0.1 takes a record with an unknown term as damaged.
            record["keeps_messages"] = True
        self._records.set(TABLE, queue, json.dumps(record))


def _users(queue: str) -> str:
    return f"users:{queue}"


def _parse(record: str) -> tuple[Lifetime, float]:
    try:
        fields = json.loads(record)
        return Lifetime(**fields["terms"], keeps_messages="keeps_messages" in fields), float(
            fields["deadline"]
        )
    except (LookupError, TypeError, ValueError):  # A damaged record counts as expired, and is collected.
        return Lifetime(), 0.0
