"""``workers``."""

import difflib
import time
from collections.abc import Sequence
from typing import Any

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.jobs import ledger_of
from celery_hermes.cli.output import json_option, note, print_json, print_json_list, print_rows, say
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.text import span
from celery_hermes.operations.workers import worker_rows

_names_argument = click.argument("names", metavar="[NAME]...", nargs=-1)
_all_option = click.option("--all", "everything", is_flag=True, help="Every worker in the table.")


@click.group()
def workers() -> None:
    """List workers. With a ledger, pause and resume them."""


@workers.command("list")
@json_option
@pass_deployment
def list_(deployment: Deployment, as_json: bool) -> None:
    """Show what each worker is doing.

    One that was killed is shown as lost for an hour. In a ledger, a worker keeps its row for good.
    """
    rows = worker_rows(deployment)
    if as_json:
        print_json_list(rows)
        return
    headers = ["Name", "State", "Queues", "Busy", "Seen", "Running"]
    if any(row["id"] is not None for row in rows):
        headers = ["Name", "Group", "Status", "Jobs", "Seen"]
        headers += ["State", "Queues", "Busy", "Running"] if any(row["state"] for row in rows) else []
    if not print_rows(headers, ([cells.get(name, "-") for name in headers] for cells in map(_cells, rows))):
        note("No worker is running.")


@workers.command()
@_names_argument
@_all_option
@json_option
@pass_deployment
def pause(deployment: Deployment, names: Sequence[str], everything: bool, as_json: bool) -> None:
    """Stop a worker taking jobs.

    The pause lasts until resume, through restarts. Running jobs finish.
    """
    _set_status(deployment, names, everything, as_json, status=0)


@workers.command()
@_names_argument
@_all_option
@json_option
@pass_deployment
def resume(deployment: Deployment, names: Sequence[str], everything: bool, as_json: bool) -> None:
    """Let a paused worker take jobs again."""
    _set_status(deployment, names, everything, as_json, status=1)


def _set_status(
    deployment: Deployment, names: Sequence[str], everything: bool, as_json: bool, status: int
) -> None:
    if bool(names) == everything:
        raise CommandError("Give either the workers' names or --all.", BAD_USAGE)
    monitor = ledger_of(deployment).monitor
    rows = monitor.all()
    known = [row["name"] for row in rows]
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else "The list command shows them."
            raise CommandError(f"There is no worker {name!r}. {hint}")
    chosen = [row for row in rows if everything or row["name"] in names]
    monitor.set_status([row["id"] for row in chosen], status)
    if as_json:
        print_json({"resumed" if status else "paused": [row["name"] for row in chosen]})
        return
    for row in chosen:
        say(f"{'Resumed' if status else 'Paused'} {row['name']}.")
    if not chosen:
        note("No worker has used this ledger.")


def _cells(row: dict[str, Any]) -> dict[str, str]:
    now, cells = time.time(), {"Name": row["name"]}
    if seen := row["last_seen"] or row["modifiedAt"]:
        cells["Seen"] = f"{span(now - seen)} ago"
    if row["id"] is not None:
        status = "running" if row["status"] == 1 else "paused"
        cells |= {"Group": row["groupName"], "Status": status, "Jobs": row["jobID"] or "-"}
    if row["state"]:
        running = ", ".join(f"{each['type']} ({span(now - each['since'])})" for each in row["running"])
        cells |= {"State": row["state"], "Queues": ",".join(row["queues"]), "Running": running or "-"}
        cells["Busy"] = f"{row['busy']}/{row['processes']}"
    return cells
