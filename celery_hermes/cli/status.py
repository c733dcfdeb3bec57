"""``status``."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import Duration, queue_option
from celery_hermes.cli.output import Cell, console, json_option, note, print_json, styled, table, warn
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.prometheus import exposition
from celery_hermes.operations.status import QueueStatus, caveats, queue_statuses
from celery_hermes.operations.text import span
from kombu_hermes.errors import StoreUnavailable

_MAX_INTERVAL = 86400


@click.command()
@queue_option
@click.option("--watch", is_flag=True, help="Keep looking, and show rates, until Ctrl-C.")
@click.option("--interval", type=Duration(), default="2", show_default=True, help="Seconds between looks.")
@click.option("--prometheus", is_flag=True, help="Print Prometheus's text format.")
@json_option
@pass_deployment
def status(
    deployment: Deployment,
    queues: Sequence[str],
    watch: bool,
    interval: float,
    prometheus: bool,
    as_json: bool,
) -> None:
    """Count the messages in each queue."""
    if prometheus and (watch or as_json):
        raise CommandError("--prometheus goes with neither --watch nor --json.", BAD_USAGE)
    if not 0 < interval <= _MAX_INTERVAL:
        raise CommandError("--interval must be more than 0, and at most a day.", BAD_USAGE)
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(_looks(deployment, queues, interval), as_json)
    elif prometheus:
        click.echo(exposition(deployment, queues), nl=False)
    elif as_json:
        print_json(_as_dicts(queue_statuses(deployment, queues)))
    else:
        rows = queue_statuses(deployment, queues)
        console().print(_table(rows))
        for caveat in caveats(deployment, rows):
            note(caveat)


def _looks(
    deployment: Deployment, named: Sequence[str], interval: float
) -> Iterator[list[QueueStatus] | StoreUnavailable]:
    """Look for ever. An outage after the first look is part of what is being watched."""
    rows, then = queue_statuses(deployment, named), time.monotonic()
    yield rows
    while True:
        time.sleep(interval)
        before = {row.queue: row.ready for row in rows}
        try:
            rows = queue_statuses(deployment, named)
        except StoreUnavailable as error:
            yield error
            continue
        now = time.monotonic()
        for row in rows:
            row.ready_per_second = round((row.ready - before.get(row.queue, 0)) / (now - then), 3)
        then = now
        yield rows


def _watch(looks: Iterator[list[QueueStatus] | StoreUnavailable], as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        with Live(console=console(), auto_refresh=False) as live:
            for look in looks:
                live.update(_frame(look), refresh=True)
    for look in looks:
        if isinstance(look, StoreUnavailable):
            warn(str(look))
        elif as_json:
            print_json(_as_dicts(look))
        else:
            console().print(_frame(look))


def _frame(look: list[QueueStatus] | StoreUnavailable) -> RenderableType:
    body = styled((str(look), "red")) if isinstance(look, StoreUnavailable) else _table(look, rates=True)
    return Group(body, styled((time.strftime("%H:%M:%S UTC. Ctrl-C ends.", time.gmtime()), "dim")))


def _as_dicts(rows: Sequence[QueueStatus]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(row) for row in rows]


def _table(rows: Sequence[QueueStatus], *, rates: bool = False) -> Table:
    """The columns for priorities and for blocked messages are there only when a queue has any."""
    headers = ["Queue", "Priority", "Ready", "Delayed", "Blocked", "In flight", "Failed", "Oldest"]
    if all(row.priority is None for row in rows):
        headers.remove("Priority")
    if not any(row.blocked for row in rows):
        headers.remove("Blocked")
    lines = (
        [*map(_cells(row).__getitem__, headers), *(_rates(row) if rates else [_paused(row)])] for row in rows
    )
    return table([*headers, *(["Ready/s", "Empty in"] if rates else ["Paused"])], lines)


def _cells(row: QueueStatus) -> dict[str, Cell]:
    if row.oldest_seconds is None:
        oldest = "?" if row.ready else "-"
    else:
        oldest = span(row.oldest_seconds) + ("+" if row.oldest_is_sampled else "")
    return {
        "Queue": row.queue,
        "Priority": "-" if row.priority is None else str(row.priority),
        "Ready": f"{row.ready:,}",
        "Delayed": f"{row.delayed:,}",
        "Blocked": f"{row.blocked:,}",
        "In flight": "?" if row.in_flight is None else f"{row.in_flight:,}",
        "Failed": (f"{row.failed:,}", "red" if row.failed else ""),
        "Oldest": oldest,
    }


def _paused(row: QueueStatus) -> Cell:
    return ("paused", "yellow") if row.paused else "-"


def _rates(row: QueueStatus) -> list[Cell]:
    rate = row.ready_per_second
    if row.paused or rate is None or rate >= 0 or not row.ready:
        outlook = _paused(row)
    else:
        outlook = span(row.ready / -rate)
    return ["-" if rate is None else f"{rate:+,.1f}", outlook]
