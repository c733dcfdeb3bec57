"""Each recurring entry's last and next run."""

import time
from typing import Any

from celery.schedules import maybe_schedule

from celery_hermes.beat.progress import TABLE, EntryProgress
from celery_hermes.beat.ticks import next_tick
from celery_hermes.operations.deployment import Deployment


def recurring_rows(deployment: Deployment) -> list[dict[str, Any]]:
    """The entries that a scheduler has seen, and those of the app that none has seen yet."""
    app, broker, now = deployment.app, deployment.broker, time.time()
    broker.store.probe()
    found = {name: EntryProgress.parse(text) for name, text in broker.records.all(TABLE).items()}
    for name, entry in app.conf.beat_schedule.items():
        schedule = maybe_schedule(entry["schedule"], app=app)
        stored = found.get(name) or EntryProgress("", "", now)
        upcoming = next_tick(schedule, stored.done_until, now)
        found[name] = EntryProgress(
            entry["task"], repr(schedule), stored.done_until, stored.last_run, upcoming
        )
    return [
        {
            "name": name,
            "task": each.task,
            "schedule": each.schedule,
            "last_run": each.last_run,
            "next_run": each.next_run,
        }
        for name, each in sorted(found.items())
    ]
