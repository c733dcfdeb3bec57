"""``types``."""

from typing import Any

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.filters import filter_options
from celery_hermes.cli.output import (
    Cell,
    console,
    json_option,
    note,
    print_json_list,
    table,
)
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.text import span
from celery_hermes.operations.types import count_types

_HANDLED: dict[bool | None, Cell] = {True: ("yes", "green"), False: ("no", "yellow"), None: "?"}


@click.command()
@filter_options()
@json_option
@pass_deployment
def types(deployment: Deployment, wanted: Filter, as_json: bool) -> None:
    """Count messages by type, and say which this app handles.

    An overdue message was delayed, and still waits although its time has passed. This changes nothing.
    """
    rows = count_types(deployment, wanted)
    if as_json:
        print_json_list(rows)
    elif not rows:
        note("No message matches.")
    else:
        blocked = ["blocked"] if any(row["blocked"] for row in rows) else []
        numbers = ["count", "delayed", *blocked, "overdue", "failed"]
        headers = ["Type", *map(str.capitalize, numbers), "Oldest", "Handled"]
        console().print(table(headers, (_cells(row, numbers) for row in rows)))
        for row in rows:
            if row["php_only"]:
                note(
                    f"Only PHP can run {row['php_only']:,} of {row['type']:.200}. The show command says why."
                )
        if not deployment.has_app:
            note("Give -A to see which types your app handles.")


def _cells(row: dict[str, Any], numbers: list[str]) -> list[Cell]:
    return [
        ("(unreadable)", "red") if row["type"] is None else row["type"],
        *(f"{row[name]:,}" for name in numbers),
        "-" if row["oldest_seconds"] is None else span(row["oldest_seconds"]),
        "-" if row["type"] is None else "shadow" if row["shadowed"] else _HANDLED[row["handled"]],
    ]
