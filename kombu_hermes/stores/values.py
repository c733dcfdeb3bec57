"""The values that cross the Store protocol."""

import enum
import json
import time
from dataclasses import dataclass, field
from typing import Any

#: Starts the store's name for a control, event or reply queue. PHP must never see one of these.
TRANSIENT_PREFIX = ".transient/"
FAILED_SUFFIX = "-failed"


class State(enum.Enum):
    """Where a stored message is."""

    READY = "ready"
    DELAYED = "delayed"
    BLOCKED = "blocked"
    IN_FLIGHT = "in_flight"
    FAILED = "failed"

    # Enum's own hash is a Python function, and a count of a long queue calls it for each message.
    __hash__ = object.__hash__


@dataclass(slots=True)
class Item:
    """A body on its way in, with what a store needs to place it."""

    body: bytes = field(repr=False)
    created: float
    execute_at: float | None = None
    lane: int = 0  # The priority within a private queue: 0 to 9, higher first.
    type: str = ""
    portable: bool = True  # PHP may re-encode it without harm.


@dataclass(slots=True, eq=False)
class Claim:
    """The right to settle one message. Any store opened on the same URL can settle or renew it."""

    queue: str
    body: bytes = field(repr=False)
    handle: Any = field(repr=False)  # Only the store that made the claim can read this.
    crashes: int = 0  # Earlier deliveries that ended with their worker's death or a lapsed lease.
    redelivered: bool = False
    problem: str | None = None  # Why the store left the body unread.


@dataclass(frozen=True)
class Failure:
    """Why a message is in failed."""

    reason: str
    traceback: str | None = None
    failed_at: float = field(default_factory=time.time)
    #: When the message is deleted. None: it stays until somebody removes it.
    expires_at: float | None = None

    def has_expired(self, now: float) -> bool:
        return isinstance(self.expires_at, (int, float)) and self.expires_at <= now

    def to_bytes(self) -> bytes:
        fields = {"v": 1, "reason": self.reason, "traceback": self.traceback, "failed_at": self.failed_at}
        expiry = {} if self.expires_at is None else {"expires_at": self.expires_at}
        return json.dumps(fields | expiry).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> "Failure | None":
        """None for a reason that a crash or a full disk cut short."""
        try:
            fields = json.loads(data)
            return cls(fields["reason"], fields["traceback"], fields["failed_at"], fields.get("expires_at"))
        except (ValueError, LookupError, TypeError):
            return None


@dataclass(frozen=True)
class Copy:
    """One of the messages that take a claim's place. It goes to failed if it has a failure."""

    item: Item
    failure: Failure | None = None
    crashes: int = 0  # The count towards max_deliveries that the copy starts with, on a store with lines.


@dataclass(slots=True)
class Stored:
    """A message as a scan saw it. It may have moved on since."""

    queue: str
    state: State
    body: bytes = field(repr=False)
    handle: Any = field(repr=False)
    due: float | None = None
    lane: int = 0
    failure: Failure | None = None  # None when PHP failed the message: it gives no reason.
    problem: str | None = None  # Why the store left the body unread.


@dataclass(frozen=True)
class Counts:
    """How many messages of one queue are in each state."""

    ready: int = 0
    delayed: int = 0
    in_flight: int = 0
    failed: int = 0
    oldest: float | None = None  # When the longest-waiting ready message fell due, if the store can tell.
    blocked: int = 0


@dataclass(frozen=True)
class Capabilities:
    """What differs between stores, beyond having a browser and records. Code above the stores asks here."""

    #: ``Store.queues`` finds every queue.
    lists_queues: bool = True
    #: ``Counts.in_flight`` means something.
    counts_in_flight: bool = True
    #: The store need not exist yet, since its first message makes it.
    is_made_on_use: bool = False
    #: PHP can read a queue that is not in ``priorities``.
    php_reads_any_queue: bool = False
    #: A queue's failed messages are an ordinary queue, named by ``failed_queue``.
    fails_to_queue: bool = False
    #: ``Store.purge`` works.
    can_purge: bool = True
    #: A private queue can have the priorities 0 to 9.
    has_lanes: bool = True
    #: What a reader of the counts should know: always, and when they are all 0.
    counts_note: str = ""
    empty_note: str = ""


def failed_queue(queue: str) -> str:
    """Where a store with ``fails_to_queue`` keeps the failed messages of a queue."""
    return queue + FAILED_SUFFIX
