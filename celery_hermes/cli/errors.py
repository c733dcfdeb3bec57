"""Turns what goes wrong into one line and an exit status."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import IO, Any

import click

from celery_hermes.cli.output import warn
from celery_hermes.operations.text import printable
from kombu_hermes.errors import HermesError, UsageError

FAILED = 1
BAD_USAGE = 2
INTERRUPTED = 130


class CommandError(click.ClickException):
    """Ends a command with one line on stderr. The line may quote untrusted text."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__(printable(message))
        self.exit_code = status  # type: ignore[misc]


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            yield
        except click.UsageError as error:
            raise _shorten(error) from None
        except BrokenPipeError:
            raise  # As after `| head`. click ends quietly.
        except UsageError as error:
            raise CommandError(str(error), BAD_USAGE) from None
        except (HermesError, OSError) as error:
            raise CommandError(" ".join(str(error).splitlines())) from error
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", INTERRUPTED) from None


def _shorten(error: click.UsageError) -> click.ClickException:
    if isinstance(error, click.NoSuchOption) and error.option_name in ("-A", "--app", "-b", "--broker"):
        return CommandError(
            f"{error.option_name} goes first: celery {error.option_name} ... hermes", BAD_USAGE
        )
    if error.message.startswith("Usage:"):
        return error  # The help page of a group that was given no command.
    message = error.format_message()
    takes_filters = error.ctx and any("--id" in param.opts for param in error.ctx.command.params)
    if message.startswith("Got unexpected extra") and error.ctx and takes_filters:
        # cancel takes no bare id on purpose: `cancel $UNSET --yes` would take everything.
        is_emit = error.ctx.command.name == "emit"
        message += ". Put the payload in quotes." if is_emit else ". Give it with --id, --queue or --type."
    return CommandError(message, BAD_USAGE)


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: IO[Any] | None = None,
    line: str | None = None,
) -> None:
    warn(str(message))
