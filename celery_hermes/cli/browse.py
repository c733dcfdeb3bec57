"""``list`` and ``show``."""

import dataclasses
import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from celery_hermes.cli.errors import CommandError
from celery_hermes.cli.filters import Filter, filter_options
from celery_hermes.cli.found import Found, priority_of
from celery_hermes.cli.output import json_option, note, print_json_list, print_rows, say
from celery_hermes.cli.site import Site, pass_site
from celery_hermes.cli.text import moment, printable, span
from kombu_hermes.broker import Broker
from kombu_hermes.errors import fingerprint
from kombu_hermes.stores.values import State

_LISTED_ON_A_TERMINAL = 100
_SHOWN_ON_A_TERMINAL = 10
_BODY_PREVIEW = 2000


@click.command("list")
@filter_options()
@json_option
@pass_site
def list_(site: Site, wanted: Filter, as_json: bool) -> None:
    """Search for messages, and print a line for each.

    They come in no set order, and without their payloads.
    """
    matches = _search(site, wanted)
    if as_json:
        print_json_list(found.summary(site.broker) for found in matches)
        return
    rows = (_row(found, wanted.now) for found in _screenful(matches, wanted, _LISTED_ON_A_TERMINAL))
    if not print_rows(["Id", "Type", "Queue", "State", "Age", "Detail"], rows):
        note("No message matches.")
    _mention_the_rest(matches)


@click.command()
@click.argument("id", nargs=-1)
@filter_options()
@json_option
@pass_site
def show(site: Site, id: tuple[str, ...], wanted: Filter, as_json: bool) -> None:
    """Print payloads, and why messages failed."""
    wanted = dataclasses.replace(wanted, ids=wanted.ids.union(id))
    missing = set(wanted.ids)

    def search() -> Iterator[Found]:
        for found in _search(site, wanted):
            if found.message:
                missing.discard(found.message.id)
            yield found

    matches = search()
    shown = 0
    if as_json:
        shown = print_json_list(_details(site.broker, found) for found in matches)
    else:
        for shown, found in enumerate(_screenful(matches, wanted, _SHOWN_ON_A_TERMINAL), 1):
            if shown > 1:
                say()
            _describe(site.broker, found, wanted.now)
    if not shown:
        raise CommandError("No message matches.")
    if not _mention_the_rest(matches) and missing and shown != wanted.limit:
        raise CommandError(f"No message has the id {', '.join(map(repr, sorted(missing)))}.")


def _search(site: Site, wanted: Filter) -> Iterator[Found]:
    return (Found(site.broker, stored) for stored in wanted.search(site.broker, site.queues(wanted.queues)))


def _screenful(matches: Iterator[Found], wanted: Filter, size: int) -> Iterator[Found]:
    return itertools.islice(matches, size if wanted.limit is None and sys.stdout.isatty() else None)


def _mention_the_rest(matches: Iterator[Found]) -> bool:
    if more := next(matches, None) is not None:
        note("More messages match. Give --limit, or pipe the output to get them all.")
    return more


def _row(found: Found, now: float) -> list[str]:
    message, stored, created, due = found.message, found.stored, found.created, found.due
    details = []
    if stored.failure:
        details.append(stored.failure.reason.partition("\n")[0])
    elif found.unreadable:
        details.append(found.unreadable)
    elif due is not None and found.is_overdue(now):
        details.append(f"overdue by {span(now - due)}")
    elif due is not None and stored.state is State.DELAYED:
        details.append(f"due in {span(due - now)}")
    if message and message.retries:
        details.append(f"retry {message.retries}")
    return [
        message.id if message else "-",
        message.type if message else "(unreadable)",
        stored.queue,
        stored.state.value,
        "-" if created is None else span(now - created),
        printable(", ".join(details), 100),
    ]


def _details(broker: Broker, found: Found) -> dict[str, Any]:
    failure = found.stored.failure
    return found.summary(broker) | {
        "payload": found.message and found.message.payload,
        "failed_at": failure and failure.failed_at,
        "traceback": failure and failure.traceback,
        "body": _raw_body(found),
    }


def _raw_body(found: Found) -> str | None:
    """What there is to see of a message that cannot be decoded."""
    if found.message or found.stored.problem:
        return None
    return found.stored.body.decode(errors="backslashreplace")


def _describe(broker: Broker, found: Found, now: float) -> None:
    message, stored, failure = found.message, found.stored, found.stored.failure
    if message:
        _field("Id", message.id)
        _field("Type", message.type)
    _field("Queue", f"{stored.queue} (priority {priority_of(broker, stored)})")
    _field("State", stored.state.value)
    if message:
        _field("Created", "not recorded" if found.created is None else moment(found.created, now))
        if found.due is not None:
            _field("Due", moment(found.due, now))
        _field("Retries", str(message.retries))
        if found.php_only:
            _field("Note", found.php_only)
        _field("Payload", *json.dumps(message.payload, indent=2, ensure_ascii=False).split("\n"))
    else:
        _field("Unreadable", str(found.unreadable))
        if (body := _raw_body(found)) is not None:
            _field("Body", fingerprint(stored.body), printable(body, _BODY_PREVIEW))
    if failure:
        _field("Failed", moment(failure.failed_at, now))
        _field("Reason", *failure.reason.split("\n"))
        if failure.traceback:
            _field("Traceback", *failure.traceback.rstrip().split("\n"))
    elif stored.state is State.FAILED:
        _field("Reason", "None was recorded. PHP workers give none.")


def _field(label: str, *lines: str) -> None:
    for number, line in enumerate(lines):
        say(f"{'' if number else label:<11}{line}".rstrip(" "))
