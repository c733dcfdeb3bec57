"""Pausing and resuming queues. Each function gives the queues that it chose, and whether each changed."""

import time
from collections.abc import Sequence

from celery_hermes.operations.deployment import Deployment
from kombu_hermes.errors import NotSupported
from kombu_hermes.stores.base import PAUSED, Records


def pause_queues(deployment: Deployment, named: Sequence[str]) -> dict[str, bool]:
    """With no names, every queue that there is now."""
    records = _records(deployment)
    # The app's own queues may be paused before their first message makes them.
    expected = [queue for queue in named if queue in deployment.app.amqp.queues]
    others = [queue for queue in named if queue not in expected]
    chosen = expected + (deployment.queues(others, with_shadows=True) if others or not named else [])
    changed = {queue: records.get(PAUSED, queue) is None for queue in chosen}
    for queue in filter(changed.get, chosen):
        records.set(PAUSED, queue, f"{time.time():.6f}")
    return changed


def resume_queues(deployment: Deployment, named: Sequence[str]) -> dict[str, bool]:
    """With no names, every paused queue."""
    records = _records(deployment)
    paused = records.all(PAUSED)
    if unknown := [
        queue for queue in named if queue not in paused and queue not in deployment.app.amqp.queues
    ]:
        deployment.queues(unknown)  # This refuses a misspelt name.
    if by_artisan := deployment.broker.store.paused(named).intersection(named).difference(paused):
        raise NotSupported(f"Laravel has paused {min(by_artisan)!r}. To resume it: php artisan queue:resume")
    changed = {queue: queue in paused for queue in named or sorted(paused)}
    for queue in filter(changed.get, changed):
        records.delete(PAUSED, queue)
    return changed


def _records(deployment: Deployment) -> Records:
    try:
        return deployment.broker.records
    except NotSupported as error:
        raise NotSupported(f"{error}. With a ledger, use: hermes workers pause|resume") from error
