"""What shadow handlers have left in the store. It is counted apart from real work."""

from typing import NamedTuple

from celery_hermes.operations.deployment import Deployment
from celery_hermes.shadow import SHADOW_QUEUE, WITHHELD_QUEUE


class ShadowCounts(NamedTuple):
    """The copies that wait or run, those that failed, and what their handlers would have sent."""

    waiting: int
    failed: int
    withheld: int


def shadow_counts(deployment: Deployment) -> ShadowCounts | None:
    """None if no shadow handler has used this store."""
    store, names = deployment.broker.store, deployment.shadow_queues()
    if SHADOW_QUEUE not in names:
        return None
    copies = store.counts(SHADOW_QUEUE)
    withheld = store.counts(WITHHELD_QUEUE).failed if WITHHELD_QUEUE in names else 0
    return ShadowCounts(
        copies.ready + copies.delayed + copies.blocked + copies.in_flight, copies.failed, withheld
    )
