"""``list`` and ``show``."""

import dataclasses
import itertools
import json
import sys
from collections.abc import Callable, Iterator

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import CommandError
from celery_hermes.cli.filters import filter_options
from celery_hermes.cli.output import RowPrinter, json_option, note, now_and_then, print_json_list, say
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.messages import InspectedMessage, priority_of
from celery_hermes.operations.text import moment, printable, span
from kombu_hermes.errors import fingerprint
from kombu_hermes.stores.values import State

_LISTED_ON_A_TERMINAL = 100
_SHOWN_ON_A_TERMINAL = 10
_BODY_PREVIEW = 2000


@click.command("list")
@filter_options()
@json_option
@pass_deployment
def list_(deployment: Deployment, wanted: Filter, as_json: bool) -> None:
    """Search for messages, and print a line for each.

    They come in no set order, and without their payloads.
    """
    printer = RowPrinter(["Id", "Type", "Queue", "State", "Age", "Detail"])
    matches = _search(deployment, wanted, printer.flush)
    if as_json:
        print_json_list(inspected.summary(deployment) for inspected in matches)
        return
    rows = (
        _row(deployment, inspected, wanted.now)
        for inspected in _screenful(matches, wanted, _LISTED_ON_A_TERMINAL)
    )
    if not printer.print(rows):
        note("No message matches.")
    _mention_the_rest(matches)


@click.command()
@click.argument("id", nargs=-1)
@filter_options()
@json_option
@pass_deployment
def show(deployment: Deployment, id: tuple[str, ...], wanted: Filter, as_json: bool) -> None:
    """Print payloads, and why messages failed."""
    wanted = dataclasses.replace(wanted, ids=wanted.ids.union(id))
    missing = set(wanted.ids)

    def search() -> Iterator[InspectedMessage]:
        for inspected in _search(deployment, wanted, sys.stdout.flush):
            if inspected.message:
                missing.discard(inspected.message.id)
            yield inspected

    matches = search()
    shown = 0
    if as_json:
        shown = print_json_list(inspected.details(deployment) for inspected in matches)
    else:
        for shown, inspected in enumerate(_screenful(matches, wanted, _SHOWN_ON_A_TERMINAL), 1):
            if shown > 1:
                say()
            _describe(deployment, inspected, wanted.now)
    if not shown:
        raise CommandError("No message matches.")
    if not _mention_the_rest(matches) and missing and shown != wanted.limit:
        raise CommandError(f"No message has the id {', '.join(map(repr, sorted(missing)))}.")


def _search(deployment: Deployment, wanted: Filter, flush: Callable[[], None]) -> Iterator[InspectedMessage]:
    queues = deployment.queues(wanted.queues, with_shadows=True)
    return (
        InspectedMessage(deployment.broker, stored)
        for stored in wanted.search(deployment, queues, now_and_then(flush))
    )


def _screenful(matches: Iterator[InspectedMessage], wanted: Filter, size: int) -> Iterator[InspectedMessage]:
    return itertools.islice(matches, size if wanted.limit is None and sys.stdout.isatty() else None)


def _mention_the_rest(matches: Iterator[InspectedMessage]) -> bool:
    if more := next(matches, None) is not None:
        note("More messages match. Give --limit, or pipe the output to get them all.")
    return more


def _row(deployment: Deployment, inspected: InspectedMessage, now: float) -> list[str]:
    message, stored, created, due = inspected.message, inspected.stored, inspected.created, inspected.due
    details = ["revoked"] if inspected.is_revoked(deployment) else []
    if stored.failure:
        details.append(stored.failure.reason.partition("\n")[0])
    elif inspected.unreadable:
        details.append(inspected.unreadable)
    elif due is not None and inspected.is_overdue(now):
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


def _describe(deployment: Deployment, inspected: InspectedMessage, now: float) -> None:
    broker = deployment.broker
    message, stored, failure = inspected.message, inspected.stored, inspected.stored.failure
    if message:
        _field("Id", message.id)
        _field("Type", message.type)
    _field("Queue", f"{stored.queue} (priority {priority_of(broker, stored)})")
    _field("State", stored.state.value)
    if inspected.is_revoked(deployment):
        _field("Revoked", "It will not run. A worker drops it when it is due.")
    if message:
        _field("Created", "not recorded" if inspected.created is None else moment(inspected.created, now))
        if inspected.due is not None:
            _field("Due", moment(inspected.due, now))
        _field("Retries", str(message.retries))
        if inspected.php_only:
            _field("Note", inspected.php_only)
        _field("Payload", *json.dumps(message.payload, indent=2, ensure_ascii=False).split("\n"))
        if context := inspected.context:
            _field("Context", *json.dumps(context, indent=2, ensure_ascii=False).split("\n"))
    else:
        _field("Unreadable", str(inspected.unreadable))
        if (body := inspected.raw_body) is not None:
            _field("Body", fingerprint(stored.body), printable(body, _BODY_PREVIEW))
    is_shared = broker.options.priority_of(stored.queue) is not None
    if failure:
        _field("Failed", moment(failure.failed_at, now))
        _field("Reason", *failure.reason.split("\n"))
        if failure.traceback:
            _field("Traceback", *failure.traceback.rstrip().split("\n"))
    elif stored.state is State.FAILED:
        _field("Reason", "None was recorded." + (" PHP workers give none." if is_shared else ""))


def _field(label: str, *lines: str) -> None:
    for number, line in enumerate(lines):
        say(f"{'' if number else label:<11}{line}".rstrip(" "))
