"""Tables and progress bars for people, JSON for scripts. Results go to stdout, and all else to stderr.

Every cell and line passes through ``printable``, and none is read as rich's markup.
"""

import contextlib
import itertools
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import click
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from celery_hermes.operations.text import printable

#: Text, or text and its rich style.
Cell = str | tuple[str, str]

_CELL_LIMIT = 200
_ROWS_MEASURED = 200
_READS_BETWEEN_FLUSHES = 2000

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def console(*, stderr: bool = False) -> Console:
    no_color = click.get_current_context().obj.no_color
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # A pipe has no width to fold at.
    return Console(stderr=stderr, no_color=no_color or None, width=None if is_terminal else 100_000)


def say(line: str = "") -> None:
    click.echo(printable(line))


def note(line: str) -> None:
    # Through sys.stderr as it is now, which a progress bar replaces so as to print above itself.
    print(printable(line), file=sys.stderr, flush=True)


def warn(line: str) -> None:
    note(f"Warning: {line}")


def styled(cell: Cell, limit: int | None = None) -> Text:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Text(printable(text, limit), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, left: Collection[int] = (0,)) -> Table:
    """A table whose columns are aligned right, but for those numbered in ``left``."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, header in enumerate(headers):
        result.add_column(header, justify="left" if number in left else "right", overflow="fold")
    for row in rows:
        result.add_row(*(styled(cell, _CELL_LIMIT) for cell in row))
    return result


class RowPrinter:
    """Streams a table of any length, a line a row. The first rows set the widths."""

    def __init__(self, headers: Sequence[str]) -> None:
        self._headers = headers
        self._first: list[Sequence[str]] = []
        self._widths: list[int] = []

    def print(self, rows: Iterable[Sequence[str]]) -> int:
        """Return the number of rows."""
        count = 0
        for count, row in enumerate(rows, 1):
            cleaned = [printable(cell, _CELL_LIMIT) for cell in row]
            if self._widths:
                sys.stdout.write(self._line(cleaned) + "\n")
            else:
                self._first.append(cleaned)
            if count == _ROWS_MEASURED:
                self.flush()
        self.flush()
        return count

    def flush(self) -> None:
        """Show the rows that have come so far."""
        if first := self._first:
            self._first = []
            self._widths = [max(map(cell_len, column)) for column in zip(self._headers, *first, strict=True)]
            console().print(Text(self._line(self._headers), "bold"), soft_wrap=True)
            sys.stdout.writelines(self._line(row) + "\n" for row in first)
        sys.stdout.flush()

    def _line(self, row: Sequence[str]) -> str:
        pairs = zip(row, self._widths, strict=True)
        return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in pairs).rstrip()


def print_rows(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> int:
    return RowPrinter(headers).print(rows)


def now_and_then(flush: Callable[[], None]) -> Callable[[], None]:
    """A function to call for each message read, so that a long search shows what it has found."""
    reads = itertools.count(1)
    return lambda: None if next(reads) % _READS_BETWEEN_FLUSHES else flush()


def to_json(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:  # A payload's 1e999 reads as infinity, which JSON cannot spell.
        return json.dumps(json.loads(json.dumps(value), parse_constant=str))


def print_json(value: Any) -> None:
    click.echo(to_json(value))


def print_json_list(values: Iterable[Any]) -> int:
    """Stream a JSON list, a line an element, and return their number."""
    count = 0
    for count, value in enumerate(values, 1):
        sys.stdout.write(("[\n" if count == 1 else ",\n") + to_json(value))
    click.echo("\n]" if count else "[]")
    return count


def is_watched() -> bool:
    """Whether progress bars are shown."""
    return sys.stderr.isatty() and not click.get_current_context().obj.quiet


@contextlib.contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a bar while the block runs, on a terminal only. Yields the function that adds one step."""
    if not is_watched():
        yield lambda: None
        return
    columns = TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        steps = itertools.count(1)

        def advance() -> None:
            done = next(steps)
            if done < 1000 or done % 100 == 0:  # An update costs more than reading a message.
                bar.update(task, completed=done)

        yield advance
