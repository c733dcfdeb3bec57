"""The workers, as they have registered in the store and as the ledger knows them."""

import time
from collections.abc import Sequence
from datetime import timezone
from typing import Any

from celery_hermes.monitoring import registry
from celery_hermes.monitoring.registry import WorkerReport
from celery_hermes.operations.deployment import Deployment
from kombu_hermes.errors import NotSupported, StoreError

#: A lost worker stopped reporting without saying goodbye: it was killed, is frozen, or is cut off.
STATES = ("idle", "busy", "paused", "stopping", "lost")
_NOT_IN_LEDGER = dict.fromkeys(["id", "status", "jobID", "groupName", "modifiedAt"])
_NOT_REGISTERED = dict.fromkeys(
    ["state", "pid", "queues", "processes", "busy", "running", "started", "last_active", "last_seen"]
)


def registered_workers(deployment: Deployment) -> list[dict[str, Any]]:
    """A row for each worker in the store's registry. Its times are by this machine's clock."""
    broker = deployment.broker
    if (records := broker.store.records) is None:
        raise NotSupported(
            f"{broker.scheme}:// has no place for workers to register. "
            "With Hermes(app, ledger=URL) they are listed in SQL."
        )
    deployment.check_store()
    now = records.now()
    offset = time.time() - now
    return [_row(report, now, offset) for report in registry.read_reports(records, now)]


def worker_rows(deployment: Deployment) -> list[dict[str, Any]]:
    """The registered workers joined by name with the ledger's, if there is one. What is unknown is None."""
    hermes = deployment.known_hermes
    if hermes is None or hermes.ledger is None:
        return [_NOT_IN_LEDGER | row for row in registered_workers(deployment)]
    listed = hermes.ledger.monitor.all()
    for row in listed:
        row["modifiedAt"] = row["modifiedAt"] and row["modifiedAt"].replace(tzinfo=timezone.utc).timestamp()
    registered: Sequence[dict[str, Any]] = ()
    try:
        registered = registered_workers(deployment) if deployment.broker.store.records else ()
    except StoreError as error:
        deployment.warn(f"Only the ledger's workers are listed. {error}")
    by_name, names = {row["name"]: row for row in listed}, {row["name"] for row in registered}
    rows = [by_name.get(row["name"], _NOT_IN_LEDGER) | row for row in registered]
    rows += [row | _NOT_REGISTERED for row in listed if row["name"] not in names]
    return sorted(rows, key=lambda row: row["name"])


def _row(report: WorkerReport, now: float, offset: float) -> dict[str, Any]:
    return {
        "name": report.name,
        "state": _state(report, now),
        "pid": report.pid,
        "queues": report.queues,
        "processes": report.processes,
        "busy": report.busy,
        "running": [{**each, "since": each["since"] + offset} for each in report.running],
        **{name: getattr(report, name) + offset for name in ("started", "last_active", "last_seen")},
    }


def _state(report: WorkerReport, now: float) -> str:
    if report.silence(now) >= registry.LOST_SECONDS:
        return "lost"
    if report.is_stopping:
        return "stopping"
    return "paused" if report.is_paused else "busy" if report.busy else "idle"
