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


def print_rows(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> int:
    """Stream a table of any length, a line a row, and return their number. The first rows set the widths."""
    cleaned = ([printable(cell, _CELL_LIMIT) for cell in row] for row in rows)
    first = list(itertools.islice(cleaned, _ROWS_MEASURED))
    if not first:
        return 0
    widths = [max(map(cell_len, column)) for column in zip(headers, *first, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        return "  ".join(cells).rstrip()

    console().print(Text(line(headers), "bold"), soft_wrap=True)
    count = 0
    for row in itertools.chain(first, cleaned):
        sys.stdout.write(line(row) + "\n")
        count += 1
    sys.stdout.flush()
    return count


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
