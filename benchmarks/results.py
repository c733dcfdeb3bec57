"""A run's outcomes, and the JSON file that keeps them."""

import dataclasses
import datetime
import importlib.metadata
import json
import os
import platform
import re
import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.trial import Figures

_FORMAT = 1
_PACKAGES = ("kombu-hermes", "celery", "kombu", "redis", "hiredis", "celery-redis-plus", "huey", "SQLAlchemy")


@dataclass(frozen=True)
class Outcome:
    scenario: str
    broker: str
    size: int
    seconds: float
    figures: Figures
    error: str | None


@dataclass
class Results:
    machine: str
    quick: bool
    outcomes: list[Outcome] = field(default_factory=list)

    def of(self, scenario: str, broker: str | None = None) -> list[Outcome]:
        return [each for each in self.outcomes if each.scenario == scenario and broker in (None, each.broker)]

    def has_failed(self, scenario: str, broker: str) -> bool:
        return any(each.error is not None for each in self.of(scenario, broker))

    def values(self, scenario: str, broker: str, metric: str) -> list[float]:
        """None at all if a round failed: the others would flatter the broker."""
        if self.has_failed(scenario, broker):
            return []
        return [each.figures[metric] for each in self.of(scenario, broker) if metric in each.figures]

    def median(self, scenario: str, broker: str, metric: str) -> float | None:
        values = self.values(scenario, broker, metric)
        return statistics.median(values) if values else None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"v": _FORMAT, **dataclasses.asdict(self)}, indent=1) + "\n")

    @classmethod
    def joined(cls, runs: "list[Results]") -> "Results":
        """Runs of different scenarios on one machine, which the first one describes."""
        names = [name for run in runs for name in {each.scenario for each in run.outcomes}]
        if repeated := sorted(name for name in names if names.count(name) > 1):
            raise ValueError(
                f"The scenario {repeated[0]} is in two files, and a ratio must come from one run"
            )
        outcomes = [each for run in runs for each in run.outcomes]
        return cls(runs[0].machine, any(run.quick for run in runs), outcomes)

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            saved = json.loads(path.read_text())
            if saved["v"] != _FORMAT:
                raise ValueError(f"its format is version {saved['v']}")
            return cls(saved["machine"], saved["quick"], [Outcome(**each) for each in saved["outcomes"]])
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{path} was not written by --save: {error!r}") from None


def describe_machine(directory: Path) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mounts = [each for each in psutil.disk_partitions(all=True) if directory.is_relative_to(each.mountpoint)]
    filesystem = max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype
    server = subprocess.run(["redis-server", "--version"], capture_output=True, text=True, check=True).stdout
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    packages = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    return (
        f"{datetime.date.today()}: {os.cpu_count()} cores of {models[0] if models else platform.machine()}, "
        f"Linux {platform.release()}, {filesystem}, load {os.getloadavg()[0]:.1f} at the start. "
        f"Redis {server.partition('v=')[2].split()[0]}, Python {platform.python_version()}, {packages}."
    )
