"""One line of blocked messages: a tree of small directories, so that no step lists the whole line.

A file's name starts with its key: its order in microseconds, then digits that spread equal orders. It lies
in the deepest directory that the key's digits lead to. Once that is full, later files go one level further
down. A file never moves within the tree, so a listing cannot miss one.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from kombu_hermes.stores.filesystem import files, names

#: A directory takes this many files, beside its subdirectories.
CAPACITY = 32
_ORDER_DIGITS, _KEY_DIGITS = 16, 24
#: Which digits of the key name the directory of each level.
_LEVELS = list(itertools.pairwise([0, *range(4, _KEY_DIGITS, 2)]))


class BlockedName(NamedTuple):
    """What the name of a blocked message's file says."""

    order: float
    crashes: int | None  # None if it has never been returned.
    name: str

    @classmethod
    def parse(cls, path: str) -> "BlockedName":
        label, _, name = path.rpartition("/")[2].partition("~")
        crashes = label[_KEY_DIGITS + 1 :]
        return cls(int(label[:_ORDER_DIGITS]) / 1e6, int(crashes) if crashes else None, name)

    def file_name(self) -> str:
        order = names.due_text(self.order).replace(".", "")
        key = (order + names.digest(self.name))[:_KEY_DIGITS]
        return f"{key}~{self.name}" if self.crashes is None else f"{key}.{self.crashes}~{self.name}"


def place_for(line: str, file_name: str) -> str:
    """The directory in which to put a new file. It may not exist yet."""
    directory = line
    for start, end in _LEVELS:
        deeper = f"{directory}{file_name[start:end]}/"
        if not os.access(deeper, os.F_OK):
            return deeper if len(_entries(directory)[0]) >= CAPACITY else directory
        directory = deeper
    return directory


def first_in(directory: str, digits: str = "") -> str | None:
    """The path of the file with the lowest key. It removes the empty directories that it meets."""
    file_names, subdirectories = _entries(directory)
    best = min(file_names, default=None)
    for each in sorted(subdirectories):
        if best is not None and best < digits + each:
            break
        if found := first_in(f"{directory}{each}/", digits + each):
            return found if best is None or found.rpartition("/")[2] < best else directory + best
    if best is None:
        with contextlib.suppress(OSError):  # It is gone, or a message has just come.
            os.rmdir(directory)
        return None
    return directory + best


def paths_in(directory: str) -> Iterator[str]:
    """Every file below a directory, in no set order."""
    for name in files.names_in(directory):
        if names.is_blocked(name):
            yield directory + name
        elif names.is_hex(name):
            yield from paths_in(f"{directory}{name}/")


def prune(path: str, top: str) -> None:
    """Remove the directories that a file's leaving has emptied, up to and including ``top``."""
    with contextlib.suppress(OSError):  # This one holds something else.
        while (path := path.rpartition("/")[0]).startswith(top[:-1]):
            os.rmdir(path)


def _entries(directory: str) -> tuple[list[str], list[str]]:
    """A directory's messages and its subdirectories. Anything else is not ours."""
    found = files.listing(directory)
    return list(filter(names.is_blocked, found)), list(filter(names.is_hex, found))
