"""``failures``."""

from typing import Any

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.filters import filter_options
from celery_hermes.cli.output import json_option, note, print_json_list, print_rows
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.failures import group_failures
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.shadows import shadow_counts
from celery_hermes.operations.text import plural, printable, span
from celery_hermes.shadow import SHADOW_QUEUE
from kombu_hermes.stores.values import State


@click.command()
@filter_options([State.FAILED])
@json_option
@pass_deployment
def failures(deployment: Deployment, wanted: Filter, as_json: bool) -> None:
    """Group failed messages by type and exception.

    Give a line's --group to show, replay or cancel, to pick just its messages.
    """
    rows = group_failures(deployment, wanted)
    headers = ["Count", "Type", "Error", "First", "Last", "Group", "Latest reason"]
    if as_json:
        print_json_list(rows)
    elif not print_rows(headers, (_cells(row, wanted.now) for row in rows)):
        note("No failed message matches.")
    if not wanted.queues and (shadows := shadow_counts(deployment)) and shadows.failed:
        note(f"Apart from these, shadows failed on {plural(shadows.failed)}. See --queue {SHADOW_QUEUE}")


def _cells(row: dict[str, Any], now: float) -> list[str]:
    return [
        f"{row['count']:,}",
        "(unreadable)" if row["type"] is None else row["type"],
        row["error"] or "-",
        *("-" if row[name] is None else f"{span(now - row[name])} ago" for name in ("first", "last")),
        row["group"],
        printable((row["reason"] or "").removeprefix(f"{row['error']}: "), 60),
    ]
