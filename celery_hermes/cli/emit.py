"""``emit``."""

import array
import itertools
import operator
import os
import pickle
import tempfile
import time
from collections.abc import Iterable, Sequence
from typing import IO

import click

from celery_hermes.cli.confirm import dry_run_option, stop_between_steps
from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import Duration
from celery_hermes.cli.output import json_option, note, print_json, progress, say
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.jsonl import parse_entry, read_entries
from celery_hermes.operations.sending import Sending
from celery_hermes.operations.text import moment, parse_time, plural
from kombu_hermes.errors import SerializeError, UnknownPriority
from kombu_hermes.formats import json_text
from kombu_hermes.message import Message
from kombu_hermes.options import DEFAULT_PRIORITY
from kombu_hermes.stores.values import Item

_SPOOL_IN_MEMORY = 16 * 1024 * 1024
_BAD_LINES_SHOWN = 10
_BATCH_MESSAGES = 1000
_BATCH_BYTES = 8 * 1024 * 1024


@click.command()
@click.argument("type", required=False)
@click.argument("payload", required=False)
@click.option("--file", type=click.File("rb"), help="Send each message in this file. - is stdin.")
@click.option("--priority", type=int, help=f"Picks the queue. By default {DEFAULT_PRIORITY}.")
@click.option("-Q", "--queue", metavar="NAME", help="The queue, in place of a priority.")
@click.option("--countdown", "--delay", type=Duration(), help="Run after this long, such as 90 or 2h.")
@click.option(
    "--eta", type=parse_time, metavar="TIME", help="Run at this time, such as 2030-01-31T09:00:00Z."
)
@click.option("--id", metavar="ID", help="The message's id, in place of a new UUID.")
@dry_run_option
@json_option
@pass_deployment
def emit(
    deployment: Deployment,
    type: str | None,
    payload: str | None,
    file: IO[bytes] | None,
    priority: int | None,
    queue: str | None,
    countdown: float | None,
    eta: float | None,
    id: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Send one message, or many from JSON Lines or a JSON array.

    \b
      emit report.export '{"report": 7}' --priority 110 --countdown 5m
      emit --file messages.jsonl

    Each message is an object with a type, and optionally payload, id, priority, and countdown or eta.
    The output of show --json will do too. Nothing is sent unless every message is good.
    """
    if countdown is not None and eta is not None:
        raise CommandError("Give either --countdown or --eta, not both.", BAD_USAGE)
    if priority is not None and queue is not None:
        raise CommandError("Give either --priority or --queue, not both.", BAD_USAGE)
    sending = Sending(deployment, queue, priority)
    now = time.time()
    due = eta if countdown is None else now + countdown
    if type is not None and file is None:
        message = Message(type, _parse_payload(payload), id, now, due)
        _emit_one(sending, message, sending.queue_for(type), dry_run, as_json)
    elif file is not None and type is None and id is None:
        # Checked messages wait in a spool of our own, because stdin cannot be read twice.
        with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY) as spool:
            lines = _check_file(
                sending, read_entries(file, deployment.broker.options.max_message_bytes), spool, now, due
            )
            spool.seek(0)
            _send_spool(sending, spool, lines, dry_run, as_json)
    else:
        raise CommandError("Give either a type with its payload and id, or --file.", BAD_USAGE)


def _parse_payload(payload: str | None) -> object:
    try:
        return None if payload is None else json_text.loads(os.fsencode(payload))
    except SerializeError as error:
        raise CommandError(f"Bad payload. {error}", BAD_USAGE) from None


def _emit_one(sending: Sending, message: Message, queue: str, dry_run: bool, as_json: bool) -> None:
    item = sending.pack(message, queue)
    if not dry_run:
        message = sending.send(message, queue, item)
    if as_json:
        fields = {"id": message.id, "type": message.type, "queue": queue, "due": message.execute_at}
        print_json({"sent": int(not dry_run), **fields, "dry_run": dry_run})
    else:
        when = "" if message.execute_at is None else f", due {moment(message.execute_at, message.created)}"
        say(f"{'Would send' if dry_run else 'Sent'} {message.type} to {queue} as {message.id}{when}.")


def _check_file(
    sending: Sending,
    lines: Iterable[tuple[int, str]],
    spool: IO[bytes],
    now: float,
    due: float | None,
) -> Sequence[int]:
    """Return the number of each message's first line."""
    good, bad = array.array("Q"), 0
    with progress("Checking") as advance:
        for number, line in lines:
            try:
                message, priority, origin, extension = parse_entry(line, now, due)
                queue = sending.queue_for(message.type, priority, origin)
                spool.write(pickle.dumps((message, queue, sending.pack(message, queue, extension))))
                good.append(number)
            except (SerializeError, UnknownPriority) as error:
                note(f"Line {number}: {error}")
                if (bad := bad + 1) == _BAD_LINES_SHOWN:
                    raise CommandError(f"Nothing was sent: stopped checking at {bad} bad lines.") from None
            advance()
    if bad:
        raise CommandError(f"Nothing was sent, because of {plural(bad, 'bad line')}.")
    return good


def _send_spool(
    sending: Sending, spool: IO[bytes], lines: Sequence[int], dry_run: bool, as_json: bool
) -> None:
    """``lines`` has the number of each message's first line."""
    total, done = len(lines), 0
    also_sent: list[int] = []  # A store may refuse one message of a batch, and take later ones.
    try:
        with stop_between_steps() as check, progress("Sent", total) as advance:
            while done < total and not dry_run:
                check()
                stored: set[int] = set()
                try:
                    sending.send_many(_read_batch(spool, total - done), stored.add)
                finally:
                    gap = next(index for index in itertools.count() if index not in stored)
                    also_sent = [done + index for index in sorted(stored) if index > gap]
                    done += gap
                for _ in stored:
                    advance()
    finally:
        _report(lines, done, also_sent, dry_run, as_json)


def _report(lines: Sequence[int], done: int, also_sent: list[int], dry_run: bool, as_json: bool) -> None:
    """The first ``done`` messages were sent, and those at the indexes ``also_sent``."""
    total, sent = len(lines), done + len(also_sent)
    # Where messages share a line, as in an array that is all on one, they are counted instead.
    by_line = all(itertools.starmap(operator.lt, itertools.pairwise(lines)))
    unit, numbers = ("line", lines) if by_line else ("message", range(1, total + 1))
    others = [numbers[index] for index in also_sent]
    if as_json:
        last_line = lines[done - 1] if done else 0
        fields: dict[str, object] = {"sent": sent, "total": total, "last_line": last_line, "dry_run": dry_run}
        if sent < total and not (by_line or dry_run):
            fields["last_message"] = done
        print_json(fields | {"also_sent": others} if others else fields)
    elif dry_run or sent == total:
        say(f"{'Would send' if dry_run else 'Sent'} {plural(total)}.")
    else:
        say(f"Sent {sent:,} of {plural(total)}. To go on, send the file from {unit} {numbers[done]}.")
        if others:
            say(f"Leave out these {unit}s, which were sent: {', '.join(map(str, others))}.")


def _read_batch(spool: IO[bytes], left: int) -> list[tuple[Message, str, Item]]:
    packed: list[tuple[Message, str, Item]] = []
    end = spool.tell() + _BATCH_BYTES
    while len(packed) < min(left, _BATCH_MESSAGES) and spool.tell() < end:
        packed.append(pickle.load(spool))
    return packed
