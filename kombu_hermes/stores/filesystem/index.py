"""What waits in one queue's new/, kept in memory so that no message costs a listing."""

import heapq
import itertools
import math
import os
import time
from collections.abc import Iterator

from kombu_hermes.stores.filesystem import files, names

#: A lane remembers this many of its earliest names, and lists again when they are used up.
CAPACITY = 100_000
#: Names listed in one step, so that a huge backlog does not hold up the event loop.
SLICE = 20_000


class _Lane:
    def __init__(self) -> None:
        self.keys: list[str] = []
        self.horizon: str | None = None  # Later keys were forgotten.

    def add(self, key: str) -> None:
        if self.horizon is None or key <= self.horizon:
            heapq.heappush(self.keys, key)
            if len(self.keys) > CAPACITY * 1.5:
                self.keys.sort()
                del self.keys[CAPACITY:]
                self.horizon = self.keys[-1]


class _Lanes:
    def __init__(self) -> None:
        self._by_number: dict[int, _Lane] = {}
        self.highest_first: list[_Lane] = []

    def add(self, name: str) -> None:
        number, key = names.sort_key(name)
        if (lane := self._by_number.get(number)) is None:
            lane = self._by_number[number] = _Lane()
            self.highest_first = [each for _, each in sorted(self._by_number.items(), reverse=True)]
        lane.add(key)


class Index:
    """It may hold names that another worker has taken: only a rename decides who has a message."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._lanes: _Lanes | None = None
        self._listing: Iterator[str] | None = None
        self._next_lanes = _Lanes()
        self._listed_mtime: int | None = None
        self._next_mtime: int | None = None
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
        if self._lanes is not None:
            self._lanes.add(name)
        if self._listing is not None:
            self._next_lanes.add(name)

    def pop(self, now: float) -> str | None:
        """The first due name of the highest lane that has one."""
        for lane in self._lanes.highest_first if self._lanes else ():
            if lane.keys:
                if names.due_of(lane.keys[0]) <= now:
                    return names.name_of(heapq.heappop(lane.keys))
            elif lane.horizon is not None:
                self._lanes = None
                break
        return None

    def next_due(self) -> float:
        lanes = self._lanes.highest_first if self._lanes else ()
        return min((names.due_of(lane.keys[0]) for lane in lanes if lane.keys), default=math.inf)

    def may_have_changed(self) -> bool:
        return self._listed_mtime is None or self._mtime() != self._listed_mtime

    def start_listing(self) -> None:
        """The old names keep serving until ``advance`` has finished the new listing."""
        mtime = self._mtime()
        # A change within the same tick of the filesystem's clock would leave the time as it is.
        tick = 2e9 if mtime % 10**9 == 0 else 5e7
        self._next_mtime = mtime if time.time_ns() - mtime > tick else None
        self._listed_mtime = None
        self._listing = files.names_in(self._directory, names.SUFFIX)
        self._next_lanes = _Lanes()
        self.listing_seconds, self.listing_size = 0.0, 0

    def advance(self) -> None:
        """List one more slice."""
        if self._listing is None:
            self.start_listing()
        started = time.monotonic()
        listing, self._listing = self._listing or iter(()), None  # An error abandons it.
        found = list(itertools.islice(listing, SLICE))
        for name in found:
            self._next_lanes.add(name)
        self.listed_at = time.monotonic()
        self.listing_seconds += self.listed_at - started
        self.listing_size += len(found)
        if len(found) == SLICE:
            self._listing = listing
        else:
            self._lanes, self._listed_mtime = self._next_lanes, self._next_mtime

    def _mtime(self) -> int:
        try:
            return os.stat(self._directory).st_mtime_ns
        except FileNotFoundError:
            return 0
