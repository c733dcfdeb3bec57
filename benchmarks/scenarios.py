"""What is measured, on which brokers, and how often."""

from dataclasses import dataclass
from typing import NamedTuple


class Metric(NamedTuple):
    label: str
    unit: str


METRICS = {
    "rate": Metric("Rate", "per s"),
    "cpu": Metric("CPU per message", "µs"),
    "p50": Metric("p50", "ms"),
    "p99": Metric("p99", "ms"),
    "idle_cpu": Metric("CPU", "ms/s"),
    "memory": Metric("Worker's peak memory", "MB"),
    "growth": Metric("Growth", "MB"),
    "control": Metric("Slowest ping", "ms"),
    "round_trip": Metric("One task", "ms"),
    "chord": Metric("Chord of four", "ms"),
}


@dataclass(frozen=True)
class Scenario:
    name: str
    #: With a place for the size.
    title: str
    #: In ``benchmarks.measure``.
    function: str
    brokers: tuple[str, ...]
    size: int
    quick_size: int
    rounds: int = 3


_EVENTED = ("hermes", "hermes-redis", "redis", "redis-plus")
_ALL = (*_EVENTED, "filesystem", "sqlite")
_FLOORS = ("memory", "floor-disk", "floor-redis")
_BACKLOG = "Drain from a backlog of {:,} tasks"

SCENARIOS = {
    each.name: each
    for each in (
        Scenario("publish", "kombu publish, {:,} messages", "messages:publish", _ALL + _FLOORS, 5000, 200, 5),
        Scenario(
            "drain", "kombu drain and ack, {:,} messages", "messages:drain", _ALL + _FLOORS, 5000, 200, 5
        ),
        Scenario("tasks", "{:,} no-op tasks on a prefork worker", "tasks:throughput", _ALL, 4000, 200, 5),
        Scenario("latency", "Idle latency of {:,} tasks", "tasks:latency", _ALL, 300, 20, 7),
        Scenario(
            "bare-latency",
            "Idle latency of {:,} bare SADD or LPUSH commands",
            "tasks:bare_latency",
            ("hermes-redis", "redis"),
            300,
            20,
            7,
        ),
        Scenario("idle", "A worker that idles for {:,} s", "footprint:idle", _EVENTED, 10, 1),
        Scenario(
            "delayed", "Worker growth with {:,} delayed tasks", "footprint:delayed", _EVENTED, 50_000, 200, 1
        ),
        Scenario(
            "competing", "Eight consumers on {:,} messages", "messages:competing", _EVENTED, 10_000, 400
        ),
        Scenario(
            "fsync",
            "The cost of fsync: {:,} publishes",
            "messages:publish",
            ("hermes", "hermes-fsync", "redis", "redis-fsync"),
            500,
            20,
        ),
        Scenario(
            "results",
            "Median of {:,} round trips through a result backend",
            "tasks:results",
            ("hermes", "hermes-mixed", "redis"),
            100,
            5,
        ),
        Scenario(
            "ledger",
            "The ledger's cost: {:,} messages through a handler",
            "tasks:handled",
            ("hermes", "hermes-ledger"),
            2000,
            100,
        ),
        # Last, since the filesystem is busy for a while after a million files are deleted.
        Scenario("backlog-small", _BACKLOG, "backlog:drain", ("hermes", "redis", "filesystem"), 1000, 100),
        Scenario(
            "backlog-flushed",
            _BACKLOG + ", flushed to disk",
            "backlog:flush_then_drain",
            ("hermes",),
            1000,
            100,
        ),
        Scenario("backlog-medium", _BACKLOG, "backlog:drain", ("hermes",), 100_000, 500, 1),
        Scenario("backlog-large", _BACKLOG, "backlog:work_then_drain", ("hermes",), 1_000_000, 5000, 1),
    )
}
