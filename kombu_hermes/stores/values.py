"""The values that cross the Store protocol."""

import dataclasses
import enum
import json
import time
from dataclasses import dataclass, field
from typing import Any

#: Starts the store's name for a control, event or reply queue. PHP must never see one of these.
TRANSIENT_PREFIX = ".transient/"


class State(enum.Enum):
    READY = "ready"
    DELAYED = "delayed"
    IN_FLIGHT = "in_flight"
    FAILED = "failed"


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
    handle: Any = field(repr=False)  # The store's own business.
    crashes: int = 0  # Earlier deliveries that ended with their worker's death or a lapsed lease.
    redelivered: bool = False
    problem: str | None = None  # Why the store left the body unread.


@dataclass(frozen=True)
class Failure:
    """Why a message is in failed."""

    reason: str
    traceback: str | None = None
    failed_at: float = field(default_factory=time.time)

    def to_bytes(self) -> bytes:
        return json.dumps({"v": 1, **dataclasses.asdict(self)}).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> "Failure | None":
        """None for a reason that a crash or a full disk cut short."""
        try:
            fields = json.loads(data)
            return cls(fields["reason"], fields["traceback"], fields["failed_at"])
        except (ValueError, LookupError, TypeError):
            return None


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
    ready: int = 0
    delayed: int = 0
    in_flight: int = 0
    failed: int = 0
    oldest: float | None = None  # When the longest-waiting ready message fell due, if the store can tell.
