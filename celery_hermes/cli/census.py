"""``types``."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import click

from celery_hermes.cli.filters import Filter, filter_options
from celery_hermes.cli.found import Found, count
from celery_hermes.cli.output import (
    Cell,
    console,
    is_watched,
    json_option,
    note,
    print_json_list,
    progress,
    table,
)
from celery_hermes.cli.site import Site, pass_site
from celery_hermes.cli.text import span
from kombu_hermes.stores.values import State

_HANDLED: dict[bool | None, Cell] = {True: ("yes", "green"), False: ("no", "yellow"), None: "?"}


@dataclass
class _Tally:
    states: Counter[State] = field(default_factory=Counter)
    overdue: int = 0
    php_only: int = 0
    oldest: float | None = None

    def add(self, found: Found, now: float) -> None:
        self.states[found.stored.state] += 1
        self.overdue += found.is_overdue(now)
        self.php_only += found.php_only is not None
        if (created := found.created) is not None and (self.oldest is None or created < self.oldest):
            self.oldest = created


@click.command()
@filter_options()
@json_option
@pass_site
def types(site: Site, wanted: Filter, as_json: bool) -> None:
    """Count messages by type, and say which this app handles.

    Overdue messages were put off until a time now past, and still wait. This changes nothing.
    """
    broker, queues = site.broker, site.queues(wanted.queues)
    tallies: defaultdict[str | None, _Tally] = defaultdict(_Tally)
    with progress("Reading", count(broker, queues, wanted.states) if is_watched() else None) as advance:
        for stored in wanted.search(broker, queues, advance):
            found = Found(broker, stored)
            tallies[found.message.type if found.message else None].add(found, wanted.now)

    rows: list[dict[str, Any]] = [
        {
            "type": type,
            "count": tally.states.total(),
            **{state.value: tally.states[state] for state in State},
            "overdue": tally.overdue,
            "php_only": tally.php_only,
            "oldest_seconds": None if tally.oldest is None else round(max(0, wanted.now - tally.oldest), 3),
            "handled": None if type is None else site.handles(type),
        }
        for type, tally in tallies.items()
    ]
    rows.sort(key=lambda row: (-row["count"], row["type"] or ""))
    if as_json:
        print_json_list(rows)
    elif not rows:
        note("No message matches.")
    else:
        headers = ["Type", "Count", "Delayed", "Overdue", "Failed", "Oldest", "Handled"]
        console().print(table(headers, map(_cells, rows)))
        for row in rows:
            if row["php_only"]:
                note(
                    f"Only PHP can run {row['php_only']:,} of {row['type']:.200}. The show command says why."
                )
        if not site.has_app:
            note("Give -A to see which types your app handles.")


def _cells(row: dict[str, Any]) -> list[Cell]:
    return [
        ("(unreadable)", "red") if row["type"] is None else row["type"],
        *(f"{row[name]:,}" for name in ("count", "delayed", "overdue", "failed")),
        "-" if row["oldest_seconds"] is None else span(row["oldest_seconds"]),
        "-" if row["type"] is None else _HANDLED[row["handled"]],
    ]
