"""What is measured, on which brokers, and how often."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.contenders import DATABASES, HUEY, NO_BROKER


class Metric(NamedTuple):
    label: str
    unit: str


METRICS = {
    "rate": Metric("Rate", "per s"),
    "cpu": Metric("CPU per message", "µs"),
    "p50": Metric("p50", "ms"),
    "p99": Metric("p99", "ms"),
    "idle_cpu": Metric("Idle CPU", "ms/s"),
    "memory": Metric("Worker's peak memory", "MB"),
    "growth": Metric("Growth", "MB"),
    "control": Metric("Slowest ping", "ms"),
    "round_trip": Metric("One task", "ms"),
    "chord": Metric("Chord of four", "ms"),
    "single_cpu": Metric("CPU per task, one by one", "µs"),
    "backlog_cpu": Metric("CPU per task, in a backlog", "µs"),
    "other_key": Metric("Another key's p50", "ms"),
    "freed_slot": Metric("Freed slot's p99", "ms"),
    "rate_error": Metric("Error", "%"),
    "queries": Metric("Statements", "per s"),
    "burst": Metric("Most in one second", "starts"),
    "share": Metric("Share of the main process's CPU", "%"),
    "slowest_page": Metric("Slowest page", "ms"),
    "counted": Metric("Until all are counted", "s"),
    "grouped": Metric("Until all failures are grouped", "s"),
    "types": Metric("types", "s"),
    "list": Metric("list --type", "s"),
    "first_row": Metric("Its first row", "s"),
    "bare_read": Metric("Floor: only fetching", "s"),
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
    #: Scenarios with one function share each trial. This one's figures are those named ``part:metric``.
    part: str = ""
    #: It needs more than Redis, so it runs only when it is named.
    on_request: bool = False


_OURS = ("hermes", "hermes-redis")
_EVENTED = ("hermes", "hermes-redis", "redis", "redis-plus")
_ALL = (*_EVENTED, "filesystem", "sqlite")
_FLOORS = ("memory", "floor-disk", "floor-redis")
_GAP = (HUEY, NO_BROKER)
_PUBLISH_AND_DRAIN = ("messages:publish_and_drain", _ALL + _FLOORS, 4000, 200, 7)
_HOT_KEY = ("limits:hot_key", _OURS, 50_000, 500, 1)
_DEEP_QUEUE = ("operating:deep_queue", _OURS, 1_000_000, 2000, 1)
_BACKLOG = "Drain from a backlog of {:,} tasks"

SCENARIOS = {
    each.name: each
    for each in (
        Scenario("publish", "kombu publish, {:,} messages", *_PUBLISH_AND_DRAIN, part="publish"),
        Scenario("drain", "kombu drain and ack, {:,} messages", *_PUBLISH_AND_DRAIN, part="drain"),
        Scenario(
            "batch",
            "kombu publish in batches, {:,} messages",
            "messages:batch",
            (*_OURS, "redis", "floor-disk"),
            4000,
            200,
            7,
        ),
        Scenario(
            "delay", "A loop of {:,} calls of delay()", "sending:loop", (*_OURS, "redis", *_GAP), 3000, 100
        ),
        Scenario("delay-many", "delay_many with {:,} calls", "sending:many", _OURS, 3000, 100),
        Scenario("tasks", "{:,} no-op tasks on a worker", "tasks:throughput", _ALL + _GAP, 4000, 200, 5),
        Scenario("latency", "Idle latency of {:,} tasks", "tasks:latency", _ALL, 300, 20, 5),
        Scenario(
            "bare-latency",
            "Idle latency of {:,} bare SADD or LPUSH commands",
            "tasks:bare_latency",
            ("hermes-redis", "redis"),
            300,
            20,
            1,
        ),
        Scenario("idle", "A worker that idles for {:,} s", "footprint:idle", _EVENTED, 10, 1, 2),
        Scenario(
            "one-worker", "One worker on one queue, {:,} tasks", "crowds:one_worker", _OURS, 3000, 100, 2
        ),
        Scenario(
            "workers", "16 workers on one queue, {:,} tasks", "crowds:many_workers", ("hermes",), 3000, 100, 2
        ),
        Scenario("queues", "One worker on 500 queues, {:,} tasks", "crowds:many_queues", _OURS, 3000, 100, 2),
        Scenario("quiet-key", "A held key with no line, and then a short one", *_HOT_KEY, part="short"),
        Scenario("hot-key", "A held key with {:,} tasks blocked", *_HOT_KEY, part="long"),
        Scenario("rate", "A Rate of 10/s on three workers, {:,} tasks", "limits:rate", _OURS, 60, 12, 1),
        Scenario(
            "delayed", "Worker growth with {:,} delayed tasks", "footprint:delayed", _EVENTED, 20_000, 200, 1
        ),
        Scenario(
            "competing", "Eight consumers on {:,} messages", "messages:competing", _EVENTED, 6000, 400, 1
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
            "fsync-batch", "The cost of fsync: a batch of {:,}", "messages:batch", ("hermes-fsync",), 1000, 20
        ),
        Scenario(
            "results",
            "Median of {:,} round trips through a result backend",
            "tasks:results",
            ("hermes", "hermes-mixed", "redis"),
            100,
            5,
            1,
        ),
        Scenario(
            "ledger",
            "The ledger's cost: {:,} messages through a handler",
            "tasks:handled",
            ("hermes", "hermes-ledger"),
            2000,
            100,
            1,
        ),
        Scenario(
            "counters", "The counters' cost: {:,} no-op tasks", "operating:counters", _OURS, 6000, 200, 1
        ),
        Scenario("backlog-small", _BACKLOG, "backlog:drain", ("hermes", "redis", "filesystem"), 1000, 100),
        Scenario(
            "backlog-flushed",
            _BACKLOG + ", flushed to disk",
            "backlog:flush_then_drain",
            ("hermes",),
            1000,
            100,
        ),
        Scenario(
            "laravel",
            "{:,} no-op jobs in Laravel's table",
            "laravel:run",
            tuple(f"{side}-{name}" for name in DATABASES for side in ("laravel", "prefetch", "php")),
            3000,
            100,
            on_request=True,
        ),
        Scenario(
            "laravel-backlog",
            "The first jobs of {:,} in Laravel's table",
            "laravel:backlog",
            tuple(f"laravel-{name}" for name in DATABASES),
            500_000,
            400,
            on_request=True,
        ),
        Scenario(
            "laravel-idle",
            "A worker that idles on Laravel's table for {:,} s",
            "laravel:idle",
            ("laravel-mariadb", "php-mariadb"),
            12,
            1,
            1,
            on_request=True,
        ),
        Scenario(
            "backlog-large",
            _BACKLOG,
            "backlog:work_then_drain",
            ("hermes",),
            1_000_000,
            5000,
            1,
        ),
        Scenario(
            "pages",
            "The dashboard, with {:,} messages waiting and a twentieth as many failed",
            *_DEEP_QUEUE,
            part="pages",
        ),
        Scenario("search", "Commands that read {:,} messages", *_DEEP_QUEUE, part="search"),
    )
}
