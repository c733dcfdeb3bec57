"""Which messages arrived, how often and when, in memory that all of a trial's processes share."""

import mmap
import time
from pathlib import Path

from benchmarks.measure.meters import Invalid


class Tally:
    def __init__(self, path: Path, size: int) -> None:
        with path.open("a+b") as file:
            file.truncate(size * 9)
            shared = memoryview(mmap.mmap(file.fileno(), 0))
        self.size = size
        self.times = shared[: size * 8].cast("d")
        self._counts = shared[size * 8 :]

    def mark(self, number: int) -> None:
        self.times[number] = time.monotonic()
        self._counts[number] += 1

    def arrived(self) -> int:
        return self.size - bytes(self._counts).count(0)

    def is_complete(self) -> bool:
        return self.arrived() == self.size

    def check(self, still_queued: int = 0) -> None:
        """Raise unless each message arrived once, or is one of those still queued."""
        if repeats := sum(self._counts) - self.arrived():
            raise Invalid(f"{repeats} deliveries were repeats")
        if self.arrived() + still_queued != self.size:
            raise Invalid(f"Of {self.size} messages, {self.arrived()} arrived and {still_queued} are queued")
