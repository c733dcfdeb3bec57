"""What waits in one queue's new/, kept in memory so that no message costs a listing."""

import heapq
import itertools
import math
import time
from collections.abc import Iterator

from kombu_hermes.stores.filesystem import files, names
from kombu_hermes.stores.filesystem.changes import Changes

#: A lane remembers this many of its earliest names, and lists again when they are used up.
CAPACITY = 100_000
#: Names listed in one step, so that a huge backlog does not hold up the event loop.
SLICE = 20_000
#: How long a name that is held back waits for its next try.
HOLD_SECONDS = 30.0


class _Lane:
    """The earliest sort keys of one lane."""

    def __init__(self) -> None:
        self.keys: list[str] = []
        self.horizon: str | None = None  # Later keys were forgotten.

    def add(self, key: str) -> None:
        if self.horizon is None or key <= self.horizon:
            heapq.heappush(self.keys, key)
            if len(self.keys) > CAPACITY * 1.5:
                self._forget_latest()

    def add_listed(self, keys: list[str]) -> None:
        """This leaves the keys in no order, until the listing ends."""
        self.keys += keys if self.horizon is None else filter(self.horizon.__ge__, keys)
        if len(self.keys) > CAPACITY * 1.5:
            self._forget_latest()

    def _forget_latest(self) -> None:
        self.keys.sort()
        del self.keys[CAPACITY:]
        self.horizon = self.keys[-1]


class _Lanes:
    """The lanes of one queue, by priority."""

    def __init__(self) -> None:
        self._by_number: dict[int, _Lane] = {}
        self.highest_first: list[_Lane] = []

    def add(self, name: str) -> None:
        number, key = names.sort_key(name)
        self._lane(number).add(key)

    def add_listed(self, found: list[str]) -> None:
        """Nearly all names are plain ones, which are their own keys and are taken in bulk."""
        self._lane(0).add_listed(plain := list(filter(names.is_plain, found)))
        if len(plain) < len(found):
            for name in itertools.filterfalse(names.is_plain, found):
                if name.endswith(names.SUFFIX):
                    self.add(name)

    def end_listing(self) -> None:
        heapq.heapify(self._lane(0).keys)

    def _lane(self, number: int) -> _Lane:
        if (lane := self._by_number.get(number)) is None:
            lane = self._by_number[number] = _Lane()
            self.highest_first = [each for _, each in sorted(self._by_number.items(), reverse=True)]
        return lane


class Index:
    """It may hold names that another worker has taken: only a rename decides who has a message."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._lanes: _Lanes | None = None
        self._listing: Iterator[list[str]] | None = None
        self._next_lanes = _Lanes()
        self._held_back: dict[str, float] = {}
        self.changes = Changes(directory)
        self.listed_at = -math.inf
        self.listing_seconds = 0.0
        self.listing_size = 0

    @property
    def is_listing(self) -> bool:
        return self._listing is not None

    @property
    def is_blind(self) -> bool:
        """Whether the next message cannot be named before a listing ends."""
        return self._lanes is None

    def add(self, name: str) -> None:
        if self._held_back:
            self._held_back.pop(name, None)
        if self._lanes is not None:
            self._lanes.add(name)
        if self._listing is not None:
            self._next_lanes.add(name)

    def hold_back(self, name: str) -> None:
        """Pass over a file that cannot be taken now, until it is added again or some time has passed."""
        self._held_back[name] = time.monotonic() + HOLD_SECONDS

    def restore_held_back(self) -> None:
        for name in [name for name, until in self._held_back.items() if until <= time.monotonic()]:
            self.add(name)

    def pop(self, now: float) -> str | None:
        """The first due name of the highest lane that has one."""
        for lane in self._lanes.highest_first if self._lanes else ():
            while lane.keys and names.due_of(lane.keys[0]) <= now:
                if (name := names.name_of(heapq.heappop(lane.keys))) not in self._held_back:
                    return name
            if not lane.keys and lane.horizon is not None:
                self._lanes = None
                break
        return None

    def next_due(self) -> float:
        lanes = self._lanes.highest_first if self._lanes else ()
        return min((names.due_of(lane.keys[0]) for lane in lanes if lane.keys), default=math.inf)

    def start_listing(self) -> None:
        """The old names keep serving until ``advance`` has finished the new listing."""
        self.changes.note()
        self._listing = files.slices_of(self._directory, SLICE)
        self._next_lanes = _Lanes()
        self.listing_seconds, self.listing_size = 0.0, 0

    def advance(self) -> None:
        """List one more slice."""
        if self._listing is None:
            self.start_listing()
        started = time.monotonic()
        listing, self._listing = self._listing or iter(()), None  # An error abandons it.
        try:
            found = next(listing, [])
        except OSError:
            self.changes.forget()
            raise
        self._next_lanes.add_listed(found)
        if len(found) == SLICE:
            self._listing = listing
        else:
            self._next_lanes.end_listing()
            self._lanes = self._next_lanes
        self.listed_at = time.monotonic()
        self.listing_seconds += self.listed_at - started
        self.listing_size += len(found)
