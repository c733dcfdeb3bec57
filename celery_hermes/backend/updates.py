"""The states that a task has passed through, so that ``get(on_message=...)`` misses none.

A result's file holds only the latest state. Each one that is not final is first added to a file beside it,
as a line break, the digit 1 for this format, a space, the value in base64, and a dot. A full disk can cut a
line short, and then it has no dot.
"""

import base64
import contextlib
import os
import re

from celery_hermes.backend.result_files import UPDATES_SUFFIX, ResultFiles
from kombu_hermes.stores.filesystem import files, system

#: Past this size no more states are added, and a waiter gets only the latest one each time it looks.
MOST_BYTES = 16 * 1024 * 1024

_find_lines = re.compile(rb"\n1 ([A-Za-z0-9+/=]+)\.").finditer


def note_update(result_files: ResultFiles, path: str, value: bytes) -> None:
    """An error is left to the write of the result, which follows."""
    path += UPDATES_SUFFIX
    with contextlib.suppress(OSError):
        if not files.exists(path) or os.path.getsize(path) < MOST_BYTES:
            result_files.append(path, b"\n1 %b." % base64.b64encode(value), durable=False)


def forget_updates(result_files: ResultFiles, path: str) -> None:
    result_files.delete(path + UPDATES_SUFFIX)


class Updates:
    """What a waiter has seen of one result."""

    def __init__(self) -> None:
        self._last_line, self._last_start = b"", 0
        self._seen: set[int] = set()

    def unseen(self, path: str, latest: bytes) -> list[bytes]:
        """The new states in their order. ``latest`` is what the result's file held before this call."""
        with files.translated("read a result"):
            values = self._read_on(path + UPDATES_SUFFIX)
        self._seen.update(map(hash, values))
        if hash(latest) not in self._seen:
            self._seen.add(hash(latest))
            values.append(latest)
        return values

    def _read_on(self, path: str) -> list[bytes]:
        try:
            with system.patiently(open, path, "rb") as file:
                file.seek(self._last_start)
                if file.read(len(self._last_line)) != self._last_line:  # It was swept, and this is a new one.
                    file.seek(0)
                start = file.tell()
                lines = list(_find_lines(file.read()))
        except FileNotFoundError:
            return []
        if lines:
            self._last_line, self._last_start = lines[-1][0], start + lines[-1].start()
        return [base64.b64decode(line[1]) for line in lines]
