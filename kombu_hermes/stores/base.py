"""The Store protocol: queue verbs over opaque bodies.

Queue names are untrusted text. Errors are StoreError, or StoreUnavailable when trying again will help.
One thread at a time claims and watches. Every other method is safe from any thread or greenlet, and
``put`` also after a fork.
"""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar, Protocol

from kombu_hermes.options import Options
from kombu_hermes.stores.checks import Checks
from kombu_hermes.stores.values import Capabilities, Claim, Copy, Counts, Failure, Item, State, Stored

#: The table whose keys are the queues that an operator has paused.
PAUSED = "paused"
_PROBES = "probes"


class Records(Protocol):
    """Small tables that all processes share: bindings, transient queues, pauses and revokes.

    Each write is atomic. Names are untrusted text. An emptied table leaves nothing behind.
    """

    def get(self, table: str, key: str) -> str | None: ...

    def all(self, table: str) -> dict[str, str]: ...

    def set(self, table: str, key: str, value: str) -> None: ...

    def delete(self, table: str, key: str) -> None: ...

    def swap(self, table: str, key: str, old: str | None, new: str | None) -> bool:
        """Change the value only if it is still ``old``, atomically among swaps. None is no value.

        False if it was something else. When a reply is lost, a swap that did happen may also give False.
        """

    def now(self) -> float:
        """The clock that all of those processes agree on."""


class Browser(Protocol):
    """Looks at messages where they lie. Each change is atomic, and does nothing if a worker came first."""

    def scan(self, queue: str, state: State) -> Iterator[Stored]:
        """Stream in no set order, in bounded memory, changing nothing."""

    def scan_waiting(self, queue: str) -> Iterator[Stored]:
        """The delayed and the ready messages, in one pass if the store keeps them together."""
        yield from self.scan(queue, State.DELAYED)
        yield from self.scan(queue, State.READY)

    def scan_unseen(self, queue: str, seen: set[int]) -> Iterator[Stored]:
        """The ready messages that no earlier call with this set has given. The set holds only what waits."""
        waiting = set()
        for stored in self.scan(queue, State.READY):
            waiting.add(mark := hash(stored.body))
            if mark not in seen:
                seen.add(mark)
                yield stored
        seen &= waiting

    def remove(self, stored: Stored) -> bool:
        """Delete a ready, delayed, blocked or failed message."""

    def revive(self, stored: Stored) -> bool:
        """Make a delayed or failed message ready now: the same bytes and lane, and no crashes counted."""

    def seize(self, stored: Stored) -> Claim | None:
        """Claim this very ready message."""

    def lock_of(self, stored: Stored) -> Callable[[], None]:
        """Return what frees the lock that a unique job of PHP's holds. No other method here frees it.

        Ask before the message is taken away, and call the answer afterwards if no copy inherits the lock.
        """
        return lambda: None


class Lines(Protocol):
    """Where messages wait for a slot, in the state ``blocked``. Any thread may call these.

    A queue has any number of lines, each named by 32 hex digits. PHP never sees them, nothing in them wakes
    a consumer, and an empty line leaves nothing behind. No call costs more as a line grows.
    """

    def mark(self, claim: Claim) -> str:
        """Short text that stands for this claim and no other, through all of its renewals."""

    def is_held(self, queue: str, mark: str) -> bool:
        """Whether that claim is still in flight, whoever holds it. Never False while it is."""

    def block(self, claim: Claim, line: str, order: float) -> None:
        """Move the message to the line, atomically, with its lane and its count of crashes.

        The lowest ``order`` is first. It is a Unix time, and is kept to the microsecond.
        """

    def first(self, queue: str, line: str) -> float | None:
        """The order of the line's first message, or None if the line is empty."""

    def unblock(self, queue: str, line: str) -> float | None:
        """Make the line's first message ready, atomically, and return its order.

        It goes ahead of the messages that became ready after it did, and is not marked as redelivered.
        """

    def length(self, queue: str, line: str) -> int:
        """How many messages wait in the line. This alone may cost more as the line grows."""

    def names(self, queue: str) -> list[str]:
        """The queue's lines that hold a message."""


class ShutdownSignal(Protocol):
    """Tells the workers that are running now, PHP and Python, to stop."""

    def send(self) -> None: ...

    def watch(self, started: float) -> Callable[[], bool]:
        """Return a check of whether a worker that began at ``started`` should stop."""


class Store(Protocol):
    """One place where queues are kept."""

    options_class: ClassVar[type[Options]]
    capabilities: ClassVar[Capabilities]
    #: The most claims worth taking in one call.
    batch_size: ClassVar[int]

    def __init__(self, url: str, options: Options) -> None:
        """Check the URL, from which the query's options are gone. No I/O."""

    @property
    def records(self) -> Records | None:
        """None where processes cannot share tables; then there is no remote control and no pause."""
        return None

    @property
    def browser(self) -> Browser | None:
        """None where messages cannot be seen without taking them."""
        return None

    @property
    def lines(self) -> Lines | None:
        """None where messages cannot wait for a slot; then there are no limits."""
        return None

    def paused(self, queues: Sequence[str]) -> frozenset[str]:
        """The queues that Python workers leave alone for now. It may name more than those asked about."""
        return frozenset(records.all(PAUSED) if (records := self.records) else ())

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        """The signal under this name, or PHP's usual one. Raises NotSupported if there is none."""

    def connect(self) -> None:
        """Check that the store can be used. Other methods connect by themselves."""

    def probe(self) -> None:
        """Raise StoreError unless the store is there. Unlike ``connect``, this never makes it."""
        self.connect()

    def checks(self, users: Sequence[str]) -> Checks:
        """The doctor's checks of this kind of store. ``users`` are other unix users that need access."""
        return {}

    def is_same_as(self, other: "Store") -> bool:
        """Whether two URLs lead to one place. By default, a record written there is looked for here."""
        ours, theirs = self.records, other.records
        if type(other) is not type(self) or ours is None or theirs is None:
            return other is self
        mark = uuid.uuid4().hex
        theirs.set(_PROBES, mark, "")
        try:
            return ours.get(_PROBES, mark) is not None
        finally:
            theirs.delete(_PROBES, mark)

    def close(self) -> None:
        """Free descriptors and threads. Never raises, and in a forked child never harms the parent."""

    # Queues

    def declare(self, queue: str) -> None:
        """Make the queue exist. Idempotent."""

    def exists(self, queue: str) -> bool:
        """Whether the queue was declared or holds anything. Cheap."""

    def queues(self) -> list[str]:
        """Every queue found, PHP's included, but not the transient ones."""

    def counts(self, queue: str) -> Counts: ...

    def purge(self, queue: str) -> int:
        """Delete the ready, delayed and blocked messages, and say how many."""

    def delete(self, queue: str) -> None:
        """Delete the queue with all that it holds. Idempotent."""

    def expire_failed(self, queue: str) -> Iterator[None]:
        """Delete the failed messages that have expired, each atomically. Yields often, to run in slices."""
        if browser := self.browser:
            for stored in browser.scan(queue, State.FAILED):
                if stored.failure and stored.failure.has_expired(time.time()):
                    browser.remove(stored)
                yield

    # Producing

    def put(self, queue: str, item: Item) -> None:
        """Store the whole item or nothing, making the queue if need be. It waits until ``execute_at``."""

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        """``put`` each item in its queue, in order and in as few round trips or flushes as the store allows.

        ``on_stored`` gets the index of each entry that is surely stored, also when an error then follows.
        """
        for index, (queue, item) in enumerate(entries):
            self.put(queue, item)
            on_stored(index)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        """Store an item straight into the queue's failed messages."""

    # Consuming. Settling a claim that was lost to another worker changes nothing.

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        """Take up to ``limit`` due messages: strictly in the order of ``queues``, then by lane.

        Each is taken atomically, and returns by itself if its claimant dies. For watched queues the
        store may answer from what ``refresh`` learnt, unless ``fresh`` makes it look.
        """

    def ack(self, claim: Claim) -> None:
        """Delete the message. After a crash it is either gone or delivered again."""

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        """Return the message to its queue, atomically, marked as redelivered."""

    def fail(self, claim: Claim, failure: Failure) -> None:
        """Move the message to failed, byte for byte. A crash never leaves it in neither place."""

    def forward(self, claim: Claim, queue: str) -> None:
        """Move the same bytes, ready now, to where PHP reads ``queue``. Atomic where the store allows."""

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        """Store the copies in the claim's queue and delete the message, if the claim is still held.

        Atomic where the store allows. Elsewhere the copies come first, so a crash repeats and never loses.
        """

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        """Extend each lease, and return the claims found lost. Safe beside a concurrent settling."""

    def maintain(self, queues: Sequence[str]) -> None:
        """Return dead and lapsed claims, counting a crash for each, and tidy up. Called every second."""

    # Waking

    def watch(self, queue: str) -> None: ...

    def unwatch(self, queue: str) -> None: ...

    def fileno(self) -> int | None:
        """Readable while there is news for ``refresh``. It may change with any claiming or watching call."""

    def refresh(self) -> None:
        """Take in the news about watched queues. Never waits for a message."""

    def empty_until(self) -> Mapping[str, float]:
        """For watched queues that are known to be empty, the monotonic time until which to leave them out.

        It does no I/O. ``idle_seconds`` of such a queue is no longer than that.
        """
        return {}

    def idle_seconds(self, queues: Sequence[str]) -> float:
        """How long a consumer that just found these queues empty may sleep, if ``fileno`` stays quiet."""
