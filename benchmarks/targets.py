"""What the project sets out to reach."""

from dataclasses import dataclass

from benchmarks.contenders import DATABASES, STOCK
from benchmarks.results import Results


@dataclass(frozen=True)
class Target:
    title: str
    scenario: str
    broker: str
    metric: str
    limit: float
    #: The scenario and broker whose figure divides this one. None: the limit is in the metric's own unit.
    against: tuple[str, str] | None

    @property
    def is_minimum(self) -> bool:
        return self.metric == "rate"

    def measured(self, results: Results) -> float | None:
        value = results.median(self.scenario, self.broker, self.metric)
        if value is None or self.against is None:
            return value
        base = results.median(*self.against, self.metric)
        return value / base if base else None

    def verdict(self, results: Results) -> str:
        value = self.measured(results)
        if value is None:
            return "failed" if results.has_failed(self.scenario, self.broker) else "not compared"
        return "met" if (value >= self.limit if self.is_minimum else value <= self.limit) else "missed"


def _against_stock(title: str, scenario: str, metric: str, *limits: float | None) -> list[Target]:
    """One limit for the disk, and one for Redis."""
    return [
        Target(f"{title}, to redis://", scenario, broker, metric, limit, (scenario, STOCK))
        for broker, limit in zip(("hermes", "hermes-redis"), limits, strict=True)
        if limit is not None
    ]


def _on_disk(title: str, scenario: str, metric: str, limit: float, against: tuple[str, str] | None) -> Target:
    return Target(title, scenario, "hermes", metric, limit, against)


_ONE = ("one-worker", "hermes")
_SMALL = ("backlog-small", "hermes")
_FLUSHED = ("backlog-flushed", "hermes")


def _on_both(
    title: str, scenario: str, metric: str, limit: float, against: str | None = None
) -> list[Target]:
    """Each store is compared with itself in another scenario."""
    return [
        Target(title, scenario, broker, metric, limit, (against, broker) if against else None)
        for broker in ("hermes", "hermes-redis")
    ]


TARGETS = [
    *_against_stock("Publish rate", "publish", "rate", 2.8, 1.4),
    *_against_stock("Drain rate", "drain", "rate", 11, 5),
    *_against_stock("Batch rate", "batch", "rate", None, 1),
    _on_disk("Batch rate, to the floor", "batch", "rate", 0.9, ("batch", "floor-disk")),
    Target(
        "Batch rate, to single publishes",
        "fsync-batch",
        "hermes-fsync",
        "rate",
        10,
        ("fsync", "hermes-fsync"),
    ),
    *_on_both("delay_many, to a loop", "delay-many", "rate", 3, "delay"),
    *_against_stock("Task rate", "tasks", "rate", 2.8, 1.8),
    *_against_stock("Idle latency p50", "latency", "p50", 1, 1),
    *_against_stock("Idle latency p99", "latency", "p99", 1, 1),
    *_against_stock("Bare command's latency p50", "bare-latency", "p50", None, 1),
    *_against_stock("Bare command's latency p99", "bare-latency", "p99", None, 1),
    *_against_stock("Idle CPU", "idle", "idle_cpu", 1, 0.8),
    _on_disk("CPU of 16 workers, to one: one by one", "workers", "single_cpu", 2, _ONE),
    _on_disk("CPU of 16 workers, to one: in a backlog", "workers", "backlog_cpu", 2, _ONE),
    *_on_both("CPU with 500 queues, to one: one by one", "queues", "single_cpu", 1.5, "one-worker"),
    *_on_both("CPU with 500 queues, to one: in a backlog", "queues", "backlog_cpu", 1.5, "one-worker"),
    # These three should not change at all. The margin is for noise.
    *_on_both("Another key's start, to that with no line", "hot-key", "other_key", 1.25, "quiet-key"),
    *_on_both("Idle CPU, to that with no line", "hot-key", "idle_cpu", 1.25, "quiet-key"),
    *_on_both("Rate of a long line, to a short one", "hot-key", "rate", 0.8, "quiet-key"),
    *_on_both("A freed slot is taken, p99", "hot-key", "freed_slot", 50),
    *_on_both("Error of a Rate", "rate", "rate_error", 10),
    *_on_both("Burst of a Rate", "rate", "burst", 11),
    *_on_both("The counters' share of the CPU", "counters", "share", 2),
    *_on_both("The dashboard's slowest page", "pages", "slowest_page", 1000),
    *_on_both("The first row of a filtered list", "search", "first_row", 2),
    Target("Growth with delayed tasks", "delayed", "hermes", "growth", 15, None),
    Target("Growth with delayed tasks", "delayed", "hermes-redis", "growth", 5, None),
    *_against_stock("A task's round trip", "results", "round_trip", 1, None),
    *_against_stock("A chord's round trip", "results", "chord", 1, None),
    _on_disk("Rate of eight consumers, to one", "competing", "rate", 1, ("drain", "hermes")),
    _on_disk("Rate at the large backlog, to the small", "backlog-large", "rate", 0.5, _SMALL),
    _on_disk("Rate at the large backlog, to the small, flushed", "backlog-large", "rate", 0.5, _FLUSHED),
    _on_disk("Memory at the large backlog, to idle", "backlog-large", "memory", 2, ("idle", "hermes")),
    *(
        Target("Job rate, to queue:work", "laravel", f"{side}-{name}", "rate", 2, ("laravel", f"php-{name}"))
        for name in DATABASES
        for side in ("laravel", "prefetch")
    ),
    # This should not change either.
    *(
        Target(
            "Job rate in a backlog, to without",
            "laravel-backlog",
            f"laravel-{name}",
            "rate",
            0.8,
            ("laravel", f"laravel-{name}"),
        )
        for name in DATABASES
    ),
    Target("Statements when idle", "laravel-idle", "laravel-mariadb", "queries", 1.5, None),
    # Celery's own default timeout for a reply.
    _on_disk("Slowest ping at the large backlog", "backlog-large", "control", 1000, None),
]
