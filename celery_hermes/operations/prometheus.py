"""Queues, workers and counters in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Sequence

from celery_hermes.operations import workers
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.stats import KINDS, read_totals
from celery_hermes.operations.status import QueueStatus, queue_statuses
from celery_hermes.operations.text import printable
from kombu_hermes.stores.values import State


def exposition(deployment: Deployment, named: Sequence[str] = ()) -> str:
    """An empty queue's age is 0, and what is unknown is left out."""
    lines = list(_queues(queue_statuses(deployment, named)))
    if deployment.broker.store.records is not None:
        lines += [*_workers(deployment), *_counters(deployment)]
    return "\n".join(lines) + "\n"


def _queues(rows: Sequence[QueueStatus]) -> Iterator[str]:
    labelled = [(f'queue="{_escape(row.queue)}"', row) for row in rows]
    yield from _family(
        "hermes_queue_messages",
        "Messages in a queue, by state.",
        (
            (f'{label},state="{each.value}"', getattr(row, each.value))
            for label, row in labelled
            for each in State
        ),
    )
    yield from _family(
        "hermes_queue_oldest_seconds",
        "How long the oldest ready message has waited.",
        ((label, row.oldest_seconds if row.ready else 0) for label, row in labelled),
    )
    yield from _family(
        "hermes_queue_paused",
        "1 while Python workers leave the queue alone.",
        ((label, int(row.paused)) for label, row in labelled),
    )


def _workers(deployment: Deployment) -> Iterator[str]:
    rows = workers.registered_workers(deployment)
    live = [row for row in rows if row["state"] != "lost"]
    yield from _family(
        "hermes_workers",
        "Registered workers, by state.",
        ((f'state="{state}"', sum(row["state"] == state for row in rows)) for state in workers.STATES),
    )
    for name, description, field in (
        ("hermes_worker_processes", "How many tasks a live worker can run at once.", "processes"),
        ("hermes_worker_running", "How many tasks a live worker is running.", "busy"),
    ):
        yield from _family(
            name, description, ((f'worker="{_escape(row["name"])}"', row[field]) for row in live)
        )


def _counters(deployment: Deployment) -> Iterator[str]:
    labelled = [(f'type="{_escape(type)}"', figures) for type, figures in read_totals(deployment).items()]
    yield from _family(
        "hermes_messages_total",
        "Deliveries that have ended, by type and outcome.",
        ((f'{label},outcome="{kind}"', each.get(kind, 0)) for label, each in labelled for kind in KINDS),
        "counter",
    )
    for stage, description in (
        ("wait", "Time from falling due to starting."),
        ("run", "Time spent running."),
    ):
        name = f"hermes_message_{stage}_seconds"
        yield from _family(name, description, (), "summary")
        yield from _samples(
            f"{name}_sum", ((label, each.get(f"{stage}_seconds")) for label, each in labelled)
        )
        yield from _samples(f"{name}_count", ((label, each.get(f"{stage}s")) for label, each in labelled))


def _family(
    name: str, description: str, samples: Iterable[tuple[str, float | None]], kind: str = "gauge"
) -> Iterator[str]:
    yield f"# HELP {name} {description}"
    yield f"# TYPE {name} {kind}"
    yield from _samples(name, samples)


def _samples(name: str, samples: Iterable[tuple[str, float | None]]) -> Iterator[str]:
    """Prometheus refuses a series that comes twice, as it would for two workers of one name."""
    sums: dict[str, float] = {}
    for labels, value in samples:
        if value is not None:
            sums[labels] = sums.get(labels, 0) + value
    yield from (f"{name}{{{labels}}} {value}" for labels, value in sums.items())


def _escape(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')
