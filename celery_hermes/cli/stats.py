"""``stats``."""

from collections.abc import Sequence
from typing import Any

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.filters import Duration
from celery_hermes.cli.output import Cell, console, json_option, note, print_json_list, table
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.stats import KINDS, read_stats
from celery_hermes.operations.text import fine_span, span

_ALWAYS_SHOWN = ("done", "failed", "retried")


@click.command()
@click.option("--since", type=Duration(), default="1h", show_default=True, help="How far back, up to 7d.")
@json_option
@pass_deployment
def stats(deployment: Deployment, since: float, as_json: bool) -> None:
    """Show what workers have done, by type.

    The counts start at a whole minute, or beyond three hours at a whole hour. Workers add to them every 5 s.
    """
    found = read_stats(deployment, since)
    if as_json:
        print_json_list(found.types)
    elif not found.types:
        note(f"No worker has ended a message in the last {span(since)}.")
    else:
        kinds = [kind for kind in KINDS if kind in _ALWAYS_SHOWN or found.total[kind]]
        names = [kind.replace("_", " ").capitalize() for kind in kinds]
        headers = ["Type", *names, "Mean wait", "Mean run", "Longest run"]
        console().print(table(headers, (_cells(row, kinds) for row in found.types)))


def _cells(row: dict[str, Any], kinds: Sequence[str]) -> list[Cell]:
    times = (row[name] for name in ("mean_wait_seconds", "mean_run_seconds", "max_run_seconds"))
    return [
        row["type"] or "(other types)",
        *((f"{row[kind]:,}", "red" if row[kind] and kind.endswith("failed") else "") for kind in kinds),
        *("-" if seconds is None else fine_span(seconds) for seconds in times),
    ]
