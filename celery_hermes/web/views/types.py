"""The types: for a migration, how much of each Python handles, shadows and forwards."""

from dataclasses import dataclass
from typing import Any

from flask import Blueprint, render_template

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.stats import Stats
from celery_hermes.operations.types import count_types, role_of
from celery_hermes.web.dashboard import current_dashboard, wait
from celery_hermes.web.views.periods import PERIODS, ask_for_stats, chosen_period
from kombu_hermes.stores.values import State

views = Blueprint("types", __name__)

_SAMPLE = 10_000
_MOST_TYPES = 300
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Waiting:
    """How many messages of each type wait, among those that were read."""

    by_type: dict[str, int]
    is_sample: bool


@views.get("/types")
def page() -> str:
    since, dashboard = chosen_period(), current_dashboard()
    asked_stats = ask_for_stats(since)
    waiting = wait(dashboard.ask("waiting types", _read_waiting)) if dashboard.transport.can_browse else None
    stats = wait(asked_stats).value if asked_stats else None
    with dashboard.open() as deployment:
        rows = _rows(deployment, stats, waiting.value if waiting else None)
    return render_template(
        "types.html",
        rows=rows[:_MOST_TYPES],
        left_out=max(len(rows) - _MOST_TYPES, 0),
        stats=stats,
        waiting=waiting,
        sample=_SAMPLE,
        since=since,
        periods=PERIODS,
    )


def _read_waiting(deployment: Deployment) -> Waiting:
    rows = count_types(deployment, Filter(states=[State.READY, State.BLOCKED, State.DELAYED], limit=_SAMPLE))
    by_type = {row["type"][:_LONGEST_NAME]: row["count"] for row in rows if row["type"]}
    return Waiting(by_type, sum(row["count"] for row in rows) == _SAMPLE)


def _rows(deployment: Deployment, stats: Stats | None, waiting: Waiting | None) -> list[dict[str, Any]]:
    counted = {row["type"]: row for row in stats.types} if stats else {}
    waits = waiting.by_type if waiting else {}
    own = sorted(name for name in deployment.known_tasks if not name.startswith("celery."))
    return [
        {
            "type": type,
            "role": type and role_of(deployment, type),
            "counts": counted.get(type),
            "waiting": waits.get(type, 0) if waiting else None,
        }
        for type in dict.fromkeys([*counted, *waits, *(own if deployment.has_app else ())])
    ]
