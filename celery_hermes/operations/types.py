"""Counts of the stored messages by type."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.messages import SkimmedMessage, count
from kombu_hermes.stores.values import State


@dataclass
class _TypeCounts:
    """What has been seen of one type."""

    states: dict[State, int] = field(default_factory=lambda: dict.fromkeys(State, 0))
    overdue: int = 0
    php_only: int = 0
    oldest: float | None = None

    def add(self, state: State, created: float | None) -> None:
        self.states[state] += 1
        if created is not None and (self.oldest is None or created < self.oldest):
            self.oldest = created


def count_types(deployment: Deployment, wanted: Filter) -> list[dict[str, Any]]:
    """A row for each type, the commonest first. Unreadable bodies have the type None."""
    broker, queues = deployment.broker, deployment.queues(wanted.queues)
    by_type: defaultdict[str | None, _TypeCounts] = defaultdict(_TypeCounts)
    with deployment.progress("Reading", lambda: count(broker, queues, wanted.states)) as advance:
        for stored in wanted.search(deployment, queues, advance):
            if (outline := broker.skim(stored)) and outline.execute_at is None:  # The usual case, made quick.
                by_type[outline.type].add(stored.state, outline.created)
                continue
            inspected = SkimmedMessage(broker, stored)
            counts = by_type[inspected.message.type if inspected.message else None]
            counts.add(stored.state, inspected.created)
            counts.overdue += inspected.is_overdue(wanted.now)
            counts.php_only += inspected.php_only is not None
    rows: list[dict[str, Any]] = [
        {
            "type": type,
            "count": sum(counts.states.values()),
            **{state.value: counts.states[state] for state in State},
            "overdue": counts.overdue,
            "php_only": counts.php_only,
            "oldest_seconds": None if counts.oldest is None else round(max(0, wanted.now - counts.oldest), 3),
            "handled": None if type is None else deployment.handles(type),
            "shadowed": deployment.shadows(type) if type is not None and deployment.has_app else None,
        }
        for type, counts in by_type.items()
    ]
    return sorted(rows, key=lambda row: (-row["count"], row["type"] or ""))


def role_of(deployment: Deployment, type: str) -> str | None:
    """What this app does with a type: handled, shadowed, forwarded or unknown. None if there is no app."""
    if not deployment.has_app:
        return None
    if deployment.shadows(type):
        return "shadowed"
    if type in deployment.app.tasks:
        return "handled"
    return "forwarded" if deployment.forward_queues() else "unknown"
