"""Queue counts in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from celery_hermes.operations.text import printable
from kombu_hermes.stores.values import State


def exposition(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format the rows of ``status --json``. An empty queue's age is 0, and what is unknown is left out."""
    labelled = [(f'queue="{_escape(row["queue"])}"', row) for row in rows]
    lines = [
        *_gauge(
            "hermes_queue_messages",
            "Messages in a queue, by state.",
            ((f'{label},state="{each.value}"', row[each.value]) for label, row in labelled for each in State),
        ),
        *_gauge(
            "hermes_queue_oldest_seconds",
            "How long the oldest ready message has waited.",
            ((label, row["oldest_seconds"] if row["ready"] else 0) for label, row in labelled),
        ),
        *_gauge(
            "hermes_queue_paused",
            "1 while Python workers leave the queue alone.",
            ((label, int(row["paused"])) for label, row in labelled),
        ),
    ]
    return "\n".join(lines) + "\n"


def _gauge(name: str, description: str, samples: Iterable[tuple[str, float | None]]) -> Iterator[str]:
    yield f"# HELP {name} {description}"
    yield f"# TYPE {name} gauge"
    yield from (f"{name}{{{labels}}} {value}" for labels, value in samples if value is not None)


def _escape(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')
