"""What the workers have counted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from celery_hermes.monitoring import counters
from celery_hermes.monitoring.counters import ByType, Figures
from celery_hermes.operations.deployment import Deployment
from celery_hermes.worker.decisions import EndKind
from kombu_hermes.errors import NotSupported, UsageError
from kombu_hermes.stores.base import Records

KINDS = [kind.value for kind in EndKind]


@dataclass(frozen=True)
class Stats:
    """The counts of a stretch of time."""

    #: A row for each type, the commonest first. The types that found no room have the type None.
    types: list[dict[str, Any]]
    #: A row for each minute or hour, with its ``start``, the oldest first.
    periods: list[dict[str, Any]]
    period_seconds: int
    total: dict[str, Any]


def read_stats(deployment: Deployment, seconds: float) -> Stats:
    if not 0 < seconds <= counters.WEEK:
        raise UsageError("Counts are kept for a week, so give a length of time above 0 and up to 7d.")
    periods = counters.read_periods(_records(deployment), seconds)
    by_type: ByType = {}
    for counts in periods.values():
        for type, figures in counts.items():
            counters.add_figures(by_type.setdefault(type, {}), figures)
    return Stats(
        _by_type(by_type),
        [{"start": start, **_row(_sum(counts.values()))} for start, counts in periods.items()],
        counters.resolution_for(seconds).seconds,
        _row(_sum(by_type.values())),
    )


def read_totals(deployment: Deployment) -> ByType:
    return counters.read_totals(_records(deployment))


def _records(deployment: Deployment) -> Records:
    broker = deployment.broker
    if broker.store.records is None:
        raise NotSupported(f"{broker.scheme}:// has no place for workers to keep counts in.")
    deployment.check_store()
    return broker.store.records


def _sum(parts: Iterable[Figures]) -> Figures:
    total: Figures = {}
    for figures in parts:
        counters.add_figures(total, figures)
    return total


def _by_type(counts: ByType) -> list[dict[str, Any]]:
    rows = [{"type": type or None, **_row(figures)} for type, figures in counts.items()]
    return sorted(rows, key=lambda row: (-row["count"], row["type"] or ""))


def _row(figures: Figures) -> dict[str, Any]:
    row: dict[str, Any] = {kind: int(figures.get(kind, 0)) for kind in KINDS}
    row["count"] = sum(row.values())
    for name in ("wait", "run"):
        number = figures.get(f"{name}s")
        row[f"mean_{name}_seconds"] = round(figures[f"{name}_seconds"] / number, 6) if number else None
        row[f"max_{name}_seconds"] = figures.get(f"longest_{name}")
    return row
