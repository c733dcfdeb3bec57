"""Control, event and reply queues, which must not outlive their users, however those end.

Each has a record with a deadline. Its users push the deadline on, and anybody collects it once that passes.
"""

import json
import time
import uuid
from dataclasses import asdict, dataclass

from kombu_hermes.stores.base import Records, Store
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Item
from kombu_hermes.transport.bindings import Bindings

TABLE = "transient"
#: How long a queue with no ``x-expires`` waits for its first consumer.
UNUSED_SECONDS = 86400.0
_SHORTEST_LEASE, _LONGEST_LEASE = 5.0, 60.0
_CLOCK_SECONDS = 60.0


@dataclass(frozen=True)
class Terms:
    auto_delete: bool = False
    expires: float | None = None
    message_ttl: float | None = None

    @property
    def lease(self) -> float:
        """How long after a user's last sign of life it counts as dead."""
        return min(max(self.expires or _LONGEST_LEASE, _SHORTEST_LEASE), _LONGEST_LEASE)


class TransientQueues:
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

    def terms(self, queue: str) -> Terms | None:
        """None unless the queue lives."""
        record = self._records.get(TABLE, queue)
        if record is None:
            return None
        terms, deadline = _parse(record)
        if deadline < self.now():
            self.delete(queue)
            return None
        return terms

    def touch(self, queue: str, terms: Terms) -> None:
        """Make the queue, or count a use of it by one who does not consume."""
        if self.terms(queue) is None or not self._has_users(queue):
            self._write(queue, terms, terms.expires or UNUSED_SECONDS)

    def hold(self, queue: str, terms: Terms) -> None:
        """Keep the queue for one more lease."""
        self._write(queue, terms, terms.lease + (0 if terms.auto_delete else terms.expires or 0))
        self._records.set(_users(queue), self.user, repr(self.now() + terms.lease))

    def leave(self, queue: str, terms: Terms) -> None:
        self._records.delete(_users(queue), self.user)
        if not self._has_users(queue):
            if terms.auto_delete:
                self.delete(queue)
            else:
                self.touch(queue, terms)

    def put(self, queue: str, item: Item) -> None:
        self._store.put(TRANSIENT_PREFIX + queue, item)
        if self._records.get(TABLE, queue) is None:  # It was deleted meanwhile, and the put made it again.
            self._store.delete(TRANSIENT_PREFIX + queue)

    def delete(self, queue: str) -> None:
        """The record goes late, so that a crash leaves the rest to the next sweep."""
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
                self.terms(queue)  # Looks once more, and then collects.

    def _has_users(self, queue: str) -> bool:
        now = self.now()
        return any(float(deadline) >= now for deadline in self._records.all(_users(queue)).values())

    def _write(self, queue: str, terms: Terms, seconds: float) -> None:
        self._records.set(
            TABLE, queue, json.dumps({"terms": asdict(terms), "deadline": self.now() + seconds})
        )


def _users(queue: str) -> str:
    return f"users:{queue}"


def _parse(record: str) -> tuple[Terms, float]:
    fields = json.loads(record)
    return Terms(**fields["terms"]), fields["deadline"]
