"""What stands between a command and the messages that it changes."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from celery_hermes.cli.errors import CommandError
from celery_hermes.operations.text import printable

F = TypeVar("F", bound=Callable[..., Any])

dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")


def confirmation_options(command: F) -> F:
    """Add ``--yes`` and ``--dry-run``."""
    return click.option("-y", "--yes", is_flag=True, help="Do not ask first.")(dry_run_option(command))


def confirm(question: str) -> None:
    """Return only if the answer is yes."""
    # Not click.confirm: that writes to stdout, and cannot tell a script with no stdin from a refusal.
    click.echo(f"{printable(question)} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline(100)
    if not answer or not sys.stdin.isatty():
        click.echo(err=True)
    if not answer:
        raise CommandError("No answer, so nothing was changed. In a script, pass --yes.")
    if answer.strip().lower() not in ("y", "yes"):
        raise CommandError("Nothing was changed.")


@contextlib.contextmanager
def stop_between_steps() -> Iterator[Callable[[], None]]:
    """Hold back Ctrl-C and SIGTERM until the yielded function is called. A second signal does not wait."""
    pending = False

    def interrupt_if_pending(*signal_details: object) -> None:
        if pending:
            raise KeyboardInterrupt

    def on_signal(*signal_details: object) -> None:
        nonlocal pending
        interrupt_if_pending()
        pending = True

    previous = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupt_if_pending
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
