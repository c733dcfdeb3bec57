"""Clocks, and waiting."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from benchmarks.trial import Figures, Trial


class Invalid(Exception):
    """The figures would mean nothing: a message was lost, say."""


def cpu_seconds(pids: Iterable[int | None]) -> float:
    """User and system time, with all threads. /proc counts in hundredths of a second: too coarse."""
    # Linux's clock id for another process, as clock_getcpuclockid(3) makes it.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids if pid is not None)


@dataclass
class Cost:
    seconds: float = 0.0
    cpu: float = 0.0

    @contextlib.contextmanager
    def timing(self, trial: Trial) -> Iterator[None]:
        """Add the block's time, and the CPU time of this process and of the Redis server."""
        cpu, started = time.process_time() + cpu_seconds([trial.redis_pid]), time.monotonic()
        yield
        self.seconds += time.monotonic() - started
        self.cpu += time.process_time() + cpu_seconds([trial.redis_pid]) - cpu

    def per(self, count: int) -> Figures:
        return {"rate": count / self.seconds, "cpu": self.cpu / count * 1e6}


def percentiles(seconds: Iterable[float]) -> tuple[float, float]:
    """The p50 and the p99, in milliseconds."""
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return cuts[49] * 1000, cuts[98] * 1000


def wait_until(condition: Callable[[], object], what: str, timeout: float = 240, pause: float = 0.02) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise Invalid(f"Waited {timeout} s for {what}")
        time.sleep(pause)
