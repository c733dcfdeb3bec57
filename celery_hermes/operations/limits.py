"""Who holds each Concurrency's slots, and how many wait."""

from typing import Any

from celery_hermes.limits.slots import SlotTable
from celery_hermes.operations.deployment import Deployment
from kombu_hermes.errors import NotSupported


def limit_rows(deployment: Deployment) -> list[dict[str, Any]]:
    """A row for each key that is in use, the longest line first."""
    broker = deployment.broker
    if (lines := broker.store.lines) is None:
        raise NotSupported(f"{broker.scheme}:// cannot keep limits")
    broker.store.probe()
    table = SlotTable(broker.records, lines)
    rows: list[dict[str, Any]] = []
    for line, slots in table.all():
        holders = [
            {"id": each.id, "type": each.type, "queue": each.queue, "since": each.since}
            for each in table.live_holders(slots)
        ]
        blocked = sum(lines.length(queue, line) for queue in slots.queues)
        if holders or blocked:
            counts = {"limit": slots.limit, "running": len(holders), "blocked": blocked}
            rows.append({"name": slots.name, "key": slots.key, **counts, "holders": holders})
    return sorted(rows, key=lambda row: (-row["blocked"], row["name"], row["key"]))
