"""``jobs``: search, cancel and prune the ledger's rows."""

import functools
import itertools
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

import click

from celery_hermes.cli.confirm import confirm, confirmation_options
from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import Duration, queue_option
from celery_hermes.cli.output import json_option, note, print_json, print_json_list, print_rows, say
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.text import plural, printable

if TYPE_CHECKING:
    from celery_hermes.ledger import Ledger
    from celery_hermes.ledger.search import Query

_ID = click.IntRange(-(2**63) + 1, 2**63 - 1)
_STATUSES = click.Choice(["waiting", "processing", "canceled", "error", "success"])
_CENTURY = timedelta(days=36500)


def ledger_of(deployment: Deployment) -> "Ledger":
    ledger = deployment.hermes.ledger if deployment.has_app and deployment.hermes else None
    if ledger is None:
        raise CommandError("There is no ledger. Give -A, for an app that has Hermes(app, ledger=URL).")
    return ledger


def with_unix_times(row: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.replace(tzinfo=timezone.utc).timestamp() if isinstance(value, datetime) else value
        for name, value in row.items()
    }


def _query_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filters, and give the command its ledger and query in place of the deployment."""

    @click.argument("ids", metavar="[ID]...", type=_ID, nargs=-1)
    @click.option(
        "--message-id", "message_ids", metavar="ID", multiple=True, help="A message's or task's id."
    )
    @queue_option
    @click.option("--type", "types", metavar="TYPE", multiple=True, help="Of this type or task name.")
    @click.option("--status", "statuses", type=_STATUSES, multiple=True, help="With this status.")
    @click.option("--owner", "owners", metavar="N", type=_ID, multiple=True, help="With this id_owner.")
    @click.option("--object", "objects", metavar="N", type=_ID, multiple=True, help="With this id_object.")
    @click.option("--contains", metavar="TEXT", help="With this text in the payload's JSON.")
    @pass_deployment
    @functools.wraps(command)
    def call(deployment: Deployment, **options: Any) -> None:
        ledger = ledger_of(deployment)
        from celery_hermes.ledger.search import Query  # Only now is SQLAlchemy known to be there.

        query = Query(**{name: options.pop(name) for name in Query.__dataclass_fields__})
        command(ledger, query, **options)

    return call


@click.group()
def jobs() -> None:
    """Search, cancel and prune the ledger's jobs."""


@jobs.command()
@_query_options
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="At most. 0: all.")
@json_option
def search(ledger: "Ledger", query: "Query", limit: int, as_json: bool) -> None:
    """List jobs, newest first.

    Only --json shows payloads.
    """
    matches = ledger.search.find(query)
    shown = itertools.islice(matches, limit or None)
    headers = ["Id", "Type", "Queue", "Status", "Failed", "Owner", "Object", "Started (UTC)", "Detail"]
    if as_json:
        print_json_list(map(with_unix_times, shown))
    elif not print_rows(headers, map(_cells, shown)):
        note("No job matches.")
    if next(matches, None):
        note("More jobs match. Raise --limit, or give 0 for all.")


@jobs.command()
@_query_options
@click.option("--all", "everything", is_flag=True, help="Every unfinished job.")
@click.option("--reason", help="Kept in status_desc.")
@confirmation_options
@json_option
def cancel(
    ledger: "Ledger",
    query: "Query",
    everything: bool,
    reason: str | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Have workers skip these jobs.

    One that is running is not interrupted, but gets no retry.
    """
    if not everything and not any(vars(query).values()):
        raise CommandError("Say which jobs: give ids, a filter, or --all.", BAD_USAGE)
    found = {job["id"]: job["status"] for job in ledger.search.find(query, unfinished=True)}
    if running := list(found.values()).count("processing"):
        note(f"{plural(running, 'job')} already running will not be interrupted.")
    act = functools.partial(ledger.cancel, *found, reason=reason)
    # The word is spelled as RabbitRun spells the status.
    done = _change("cancel", "Canceled", len(found), act, yes, dry_run, as_json)
    if missing := sorted(set(query.ids) - set(found)):
        raise CommandError(f"No unfinished job has the id {', '.join(map(str, missing))}.")
    if query.ids and not dry_run and done < len(found):
        raise CommandError(f"It was too late to cancel {plural(len(found) - done, 'job')}.")


@jobs.command()
@click.option("--older-than", type=Duration(), required=True, help="Such as 12h or 30d.")
@click.option("--stale", is_flag=True, help="Also jobs that have been waiting or processing for that long.")
@confirmation_options
@json_option
@pass_deployment
def prune(
    deployment: Deployment, older_than: float, stale: bool, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Delete the rows of jobs that ended long ago."""
    ledger = ledger_of(deployment)
    age = timedelta(seconds=min(older_than, _CENTURY.total_seconds()))
    matched = ledger.search.count_old(age, stale)
    _change("prune", "Pruned", matched, lambda: ledger.prune(age, stale=stale), yes, dry_run, as_json)


def _change(
    verb: str, past: str, matched: int, act: Callable[[], int], yes: bool, dry_run: bool, as_json: bool
) -> int:
    done = 0
    if matched and not dry_run:
        if not yes:
            confirm(f"{verb.capitalize()} {plural(matched, 'job')}?")
        done = act()
    if as_json:
        print_json({"matched": matched, "done": done, "dry_run": dry_run})
    elif not matched:
        say(f"No jobs to {verb}.")
    elif dry_run:
        say(f"Would {verb} {plural(matched, 'job')}.")
    else:
        say(f"{past} {plural(done, 'job')}.")
    return done


def _cells(job: dict[str, Any]) -> list[str]:
    detail = (job["status"] == "canceled" and job["status_desc"]) or job["last_error"] or ""
    failed = f"{job['retries']} of {job['max_retries']}" if job["max_retries"] else job["retries"]
    cells = [*(job[name] for name in ("id", "type", "queue", "status")), failed]
    cells += [job["id_owner"], job["id_object"], job["start_at"], printable(detail.partition("\n")[0], 100)]
    return ["-" if cell is None else str(cell) for cell in cells]
