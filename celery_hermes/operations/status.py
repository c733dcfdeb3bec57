"""The counts of each queue."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from celery_hermes.operations.deployment import Deployment, is_shadow_queue
from celery_hermes.operations.messages import InspectedMessage
from celery_hermes.shadow import WITHHELD_QUEUE
from kombu_hermes.broker import Broker
from kombu_hermes.stores.base import PAUSED
from kombu_hermes.stores.values import Counts, State

#: How many ready messages are read to find the oldest, where the store keeps them in no order.
_AGE_SAMPLE = 1000


@dataclass
class QueueStatus:
    """One queue at one moment."""

    queue: str
    priority: int | None
    ready: int
    delayed: int
    in_flight: int | None
    failed: int
    oldest_seconds: float | None
    oldest_is_sampled: bool
    paused: bool
    blocked: int = 0
    #: The app forwards to this queue, for PHP to take from.
    is_forward_target: bool = False
    #: It holds shadow handlers' copies, or what they would have sent.
    is_shadow: bool = False
    #: How fast ``ready`` is growing. Only ``--watch`` knows, from its second look on.
    ready_per_second: float | None = None


def caveats(deployment: Deployment, rows: Sequence[QueueStatus]) -> list[str]:
    """What a reader should know before trusting these counts."""
    broker, notes = deployment.broker, []
    if not deployment.has_app and "priorities" not in broker.given_options:
        default = ", ".join(broker.options.shared_queues())
        notes.append(
            f"If PHP has queues besides {default}, give -A, or add ?priorities=110:high,100:low to the URL."
        )
    notes.append(broker.store.capabilities.counts_note)
    if any(row.queue == WITHHELD_QUEUE and row.failed for row in rows):
        notes.append(
            f"Nothing in {WITHHELD_QUEUE} has failed. It keeps what shadow handlers would have sent."
        )
    is_empty = not any(row.ready or row.delayed or row.blocked or row.in_flight or row.failed for row in rows)
    if is_empty and deployment.may_share_with_php:
        notes.append(broker.store.capabilities.empty_note)
    return list(filter(None, notes))


def queue_statuses(deployment: Deployment, named: Sequence[str] = ()) -> list[QueueStatus]:
    broker = deployment.broker
    paused = broker.store.records.all(PAUSED) if broker.store.records else {}
    queues, forward_queues = deployment.queues(named, with_shadows=True), deployment.forward_queues()
    if not named:
        queues += [queue for queue in forward_queues if queue not in queues]
        queues += sorted(paused.keys() - queues)
    left_alone = broker.store.paused(queues)  # This has Laravel's own pauses too.
    rows = []
    for queue in queues:
        may_be_missing = queue in forward_queues and not broker.store.capabilities.lists_queues
        counts = Counts() if may_be_missing and not broker.store.exists(queue) else broker.store.counts(queue)
        oldest, is_sampled = _oldest(broker, queue, counts)
        rows.append(
            QueueStatus(
                queue,
                broker.options.priority_of(queue),
                counts.ready,
                counts.delayed,
                counts.in_flight if broker.store.capabilities.counts_in_flight else None,
                counts.failed,
                oldest_seconds=None if oldest is None else round(max(0, time.time() - oldest), 3),
                oldest_is_sampled=is_sampled,
                paused=queue in left_alone,
                blocked=counts.blocked,
                is_forward_target=queue in forward_queues,
                is_shadow=is_shadow_queue(queue),
            )
        )
    return rows


def _oldest(broker: Broker, queue: str, counts: Counts) -> tuple[float | None, bool]:
    """When the longest-waiting ready message fell due, and whether only a sample was seen."""
    if counts.oldest is not None or not counts.ready or broker.store.browser is None:
        return counts.oldest, False
    now = time.time()
    sample = itertools.islice(broker.browser.scan(queue, State.READY), _AGE_SAMPLE)
    times = (
        each.due if each.is_overdue(now) else each.created
        for each in (InspectedMessage(broker, s) for s in sample)
    )
    return min((each for each in times if each is not None), default=None), counts.ready > _AGE_SAMPLE
