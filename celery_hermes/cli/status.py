"""``status``."""

import contextlib
import dataclasses
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table

from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import queue_option
from celery_hermes.cli.found import Found
from celery_hermes.cli.output import Cell, console, json_option, note, print_json, styled, table, warn
from celery_hermes.cli.prometheus import exposition
from celery_hermes.cli.site import Site, directory_of, is_rabbitmq, pass_site
from celery_hermes.cli.text import Duration, span
from kombu_hermes.broker import PAUSED, Broker
from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.values import Counts, State

#: How many ready messages are read to find the oldest, where the store keeps them in no order.
_AGE_SAMPLE = 1000
_MAX_INTERVAL = 86400


@dataclass
class QueueStatus:
    queue: str
    priority: int | None
    ready: int
    delayed: int
    in_flight: int | None
    failed: int
    oldest_seconds: float | None
    oldest_is_sampled: bool
    paused: bool
    #: How fast ``ready`` is growing. Only ``--watch`` knows, from its second look on.
    ready_per_second: float | None = None


@click.command()
@queue_option
@click.option("--watch", is_flag=True, help="Keep looking, and show rates, until Ctrl-C.")
@click.option("--interval", type=Duration(), default="2", show_default=True, help="Seconds between looks.")
@click.option("--prometheus", is_flag=True, help="Print Prometheus's text format.")
@json_option
@pass_site
def status(
    site: Site, queues: Sequence[str], watch: bool, interval: float, prometheus: bool, as_json: bool
) -> None:
    """Count the messages in each queue."""
    if prometheus and (watch or as_json):
        raise CommandError("--prometheus goes with neither --watch nor --json.", BAD_USAGE)
    if not 0 < interval <= _MAX_INTERVAL:
        raise CommandError("--interval must be more than 0, and at most a day.", BAD_USAGE)
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(_looks(site, queues, interval), as_json)
    elif prometheus:
        click.echo(exposition(_as_dicts(_look(site, queues))), nl=False)
    elif as_json:
        print_json(_as_dicts(_look(site, queues)))
    else:
        rows = _look(site, queues)
        console().print(_table(rows))
        _add_caveat(site, rows)


def _add_caveat(site: Site, rows: Sequence[QueueStatus]) -> None:
    broker = site.broker
    if not site.has_app and "priorities" not in site.given_options:
        default = ", ".join(broker.options.shared_queues())
        note(f"If PHP has queues besides {default}, give -A, or add ?priorities=110:high,100:low to the URL.")
    if is_rabbitmq(broker):
        note("RabbitMQ tells no ages or messages in flight. For other queues, give --queue.")
    elif broker.store.browser is None:
        note("These are SQS's estimates, which can lag by a minute. It tells no ages.")
    elif not directory_of(broker) and not any(r.ready or r.delayed or r.in_flight or r.failed for r in rows):
        note("If you expected messages, the doctor command looks for them under other keys.")


def _look(site: Site, named: Sequence[str]) -> list[QueueStatus]:
    broker = site.broker
    paused = broker.store.records.all(PAUSED) if broker.store.records else {}
    queues = site.queues(named)
    if not named:
        queues += sorted(paused.keys() - queues)
    rows = []
    for queue in queues:
        counts = broker.store.counts(queue)
        oldest, is_sampled = _oldest(broker, queue, counts)
        rows.append(
            QueueStatus(
                queue,
                broker.options.priority_of(queue),
                counts.ready,
                counts.delayed,
                None if is_rabbitmq(broker) else counts.in_flight,
                counts.failed,
                oldest_seconds=None if oldest is None else round(max(0, time.time() - oldest), 3),
                oldest_is_sampled=is_sampled,
                paused=queue in paused,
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
        each.due if each.is_overdue(now) else each.created for each in (Found(broker, s) for s in sample)
    )
    return min((each for each in times if each is not None), default=None), counts.ready > _AGE_SAMPLE


def _looks(
    site: Site, named: Sequence[str], interval: float
) -> Iterator[list[QueueStatus] | StoreUnavailable]:
    """Look for ever. An outage after the first look is part of what is being watched."""
    rows, then = _look(site, named), time.monotonic()
    yield rows
    while True:
        time.sleep(interval)
        before = {row.queue: row.ready for row in rows}
        try:
            rows = _look(site, named)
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
    headers = ["Queue", "Priority", "Ready", "Delayed", "In flight", "Failed", "Oldest"]
    headers += ["Ready/s", "Empty in"] if rates else ["Paused"]
    return table(headers, (_cells(row) + (_rates(row) if rates else [_paused(row)]) for row in rows))


def _cells(row: QueueStatus) -> list[Cell]:
    if row.oldest_seconds is None:
        oldest = "?" if row.ready else "-"
    else:
        oldest = span(row.oldest_seconds) + ("+" if row.oldest_is_sampled else "")
    return [
        row.queue,
        "-" if row.priority is None else str(row.priority),
        *("?" if number is None else f"{number:,}" for number in (row.ready, row.delayed, row.in_flight)),
        (f"{row.failed:,}", "red" if row.failed else ""),
        oldest,
    ]


def _paused(row: QueueStatus) -> Cell:
    return ("paused", "yellow") if row.paused else "-"


def _rates(row: QueueStatus) -> list[Cell]:
    rate = row.ready_per_second
    if row.paused or rate is None or rate >= 0 or not row.ready:
        outlook = _paused(row)
    else:
        outlook = span(row.ready / -rate)
    return ["-" if rate is None else f"{rate:+,.1f}", outlook]
