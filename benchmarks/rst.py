"""Writes the tables into a reStructuredText file, between its marker comments."""

import csv
import io
import re
import textwrap
from pathlib import Path

from benchmarks import tables
from benchmarks.results import Results

_BLOCK = re.compile(r"^(\.\. benchmarks: (tables|headline)\n).*?^(\.\. benchmarks: end)$", re.M | re.S)


def update(path: Path, results: Results) -> None:
    def fill(block: re.Match[str]) -> str:
        parts = ["**A quick run: these figures mean nothing.**\n"] if results.quick else []
        if block[2] == "headline":
            parts.append(_directive(tables.headline(results)))
        else:
            parts.append(textwrap.fill(f"Measured on {results.machine}", 110, break_on_hyphens=False) + "\n")
            parts += map(_directive, tables.figures(results))
        return "\n".join([block[1], *parts, block[3]])

    text, count = _BLOCK.subn(fill, path.read_text("utf-8"))
    if not count:
        raise ValueError(
            f"{path} has no line '.. benchmarks: tables' or '.. benchmarks: headline', "
            "with a line '.. benchmarks: end' after it"
        )
    path.write_text(text, "utf-8")


def _directive(table: tables.Table) -> str:
    lines = io.StringIO()
    writer = csv.writer(lines, lineterminator="\n")
    for row in (table.header, *table.rows):
        writer.writerow(re.sub(r"[\w+-]+://", r"``\g<0>``", cell) for cell in row)
    head = f".. csv-table:: {table.title}".rstrip()
    return f"{head}\n   :header-rows: 1\n\n{textwrap.indent(lines.getvalue(), '   ')}"
