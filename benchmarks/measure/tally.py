"""Which messages arrived, how often and when, in memory that all of a trial's processes share."""

import mmap
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.measure.meters import Invalid, cpu_seconds
from benchmarks.trial import Figures

Wait = Callable[[Callable[[], object], str], None]

_GAP_SECONDS = (0.005, 0.015)


class Tally:
    def __init__(self, path: Path, size: int | None = None) -> None:
        """With no size, it opens a tally that another process has made."""
        size = size or path.stat().st_size // 9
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


def time_work(tally: Tally, pids: Sequence[int | None], wait_until: Wait) -> Figures:
    """Watch these processes run tasks that are already queued. The first tenth warms them up."""
    skipped = tally.size // 10
    wait_until(lambda: tally.arrived() >= skipped, "the first tasks")
    cpu, left = cpu_seconds(pids), tally.size - tally.arrived()
    wait_until(tally.is_complete, "every task")
    cpu = cpu_seconds(pids) - cpu
    times = sorted(tally.times)[skipped:]
    return {"rate": (len(times) - 1) / (times[-1] - times[0])} | ({"cpu": cpu / left * 1e6} if left else {})


def time_arrivals(tally: Tally, send: Callable[[int], object], wait_until: Wait) -> list[float]:
    """Send each number by itself, and return the seconds that each took to arrive."""
    gaps, sent = random.Random(0), []
    for number in range(tally.size):
        time.sleep(gaps.uniform(*_GAP_SECONDS))  # Uneven, so as not to keep step with a poller.
        sent.append(time.monotonic())
        send(number)
    wait_until(tally.is_complete, "every task")
    tally.check()
    return [arrived - left for left, arrived in zip(sent, tally.times, strict=True)]
