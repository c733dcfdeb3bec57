"""A real prefork worker, watched from outside."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.measure import app
from benchmarks.measure.meters import Invalid, cpu_seconds, wait_until
from benchmarks.trial import Trial

MEGABYTE = 1e6


class Worker:
    def __init__(self, trial: Trial, feature: str = "", options: Sequence[str] = ()) -> None:
        self._trial = trial
        environment = os.environ | {app.FEATURE_VARIABLE: feature, "C_FORCE_ROOT": "1"}
        self._process = subprocess.Popen([sys.executable, "-m", app.__name__, *options], env=environment)

    def __enter__(self) -> "Worker":
        self.wait_until(self._trial.path(f"ready-{self._process.pid}").exists, "the worker to start")
        main = psutil.Process(self._process.pid)
        self._family = [main, *main.children(recursive=True)]
        self.pids: list[int] = [each.pid for each in self._family]
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        """After an error, the runner kills the trial's whole process group."""
        if error_type is None:
            self._process.terminate()
            self._process.wait(60)

    def suspend(self) -> None:
        self._family[0].suspend()

    def resume(self) -> None:
        self._family[0].resume()

    def kill(self) -> None:
        for each in self._family:
            each.kill()

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            if self._process.poll() is not None:
                raise Invalid(f"The worker ended with status {self._process.returncode}")
            return condition()

        wait_until(holds, what)

    def catch_up(self, name: str, count: int = 1) -> None:
        """Send tasks, one at a time, and wait until they have run."""
        for number in range(count):
            app.touch.delay(f"{name}-{number}")
            self.wait_until(self._trial.path(f"{name}-{number}").exists, "a task to run")

    def warm_up(self) -> None:
        self.catch_up("warm", 2 * len(self.pids))

    def idle_cpu(self, seconds: float) -> float:
        """Milliseconds of CPU time in each second, once it has had a moment to come to rest."""
        time.sleep(seconds / 10)
        cpu, started = cpu_seconds(self.pids), time.monotonic()
        time.sleep(seconds)
        return (cpu_seconds(self.pids) - cpu) / (time.monotonic() - started) * 1000

    def megabytes(self) -> float:
        """Resident now, in all of its processes."""
        return float(sum(each.memory_info().rss for each in self._family)) / MEGABYTE

    def peak_megabytes(self) -> float:
        """The most that the main process, which runs the transport, has had resident."""
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())
        return int(kibibytes) * 1024 / MEGABYTE


@contextlib.contextmanager
def crew(trial: Trial, count: int, feature: str = "", options: Sequence[str] = ()) -> Iterator[list[Worker]]:
    """Workers that start together, and are killed at the end."""
    starting = [Worker(trial, feature, [f"--hostname=worker-{number}", *options]) for number in range(count)]
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(each) for each in starting]
        for each in starting:
            each.kill()
