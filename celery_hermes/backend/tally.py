"""The count of one chord's finished parts, in a directory of its own.

size             how many parts the header has
part-<digest>    one part's outcome, named for its task, so that a task that runs twice counts once
.returned        a byte for each time that a part returned. Its lock is held by whoever finishes the chord
.added           a byte for each part that ``add_to_chord`` added
"""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator

from celery_hermes.backend.shelf import CHORD_SUFFIX, Shelf, read, temporary
from kombu_hermes.stores.filesystem import files, names

_PART = "part-"
_LOCK_SECONDS = 0.002


class Tally:
    def __init__(self, shelf: Shelf, key: str, lifetime: float | None) -> None:
        self._shelf = shelf
        self._lifetime = lifetime
        self._directory = shelf.path(key) + CHORD_SUFFIX
        self._size, self._returned, self._added = (
            f"{self._directory}/{name}" for name in ("size", ".returned", ".added")
        )

    def set_size(self, size: int) -> None:
        with files.translated("start a chord"):
            self._shelf.write(self._size, b"%d" % size, self._lifetime)
        self._shelf.sweep_if_due(os.path.dirname(self._directory))

    def grow(self) -> None:
        with files.translated("add to a chord"):
            self._count(self._added)

    def record(self, task_id: str, outcome: bytes) -> bool:
        """Whether the chord may now be complete.

        The count comes first, so a crash or a second run leaves it too high, which costs only a listing.
        """
        with files.translated("record a part of a chord"):
            self._count(self._returned)
            self._shelf.write(f"{self._directory}/{_PART}{names.digest(task_id)}", outcome, self._lifetime)
            total = self._total()
            return total is not None and _length(self._returned) >= total

    @contextlib.contextmanager
    def finishing(self) -> Iterator[list[bytes] | None]:
        """Give one caller the outcomes of a complete chord. If it dies, its redelivered task gets them."""
        with contextlib.ExitStack() as stack:
            outcomes = None
            with files.translated("finish a chord"), contextlib.suppress(FileNotFoundError):
                _lock(stack.enter_context(open(self._returned, "rb")).fileno())
                total = self._total()
                parts = [name for name in os.listdir(self._directory) if _is_part(name)]
                if total is not None and len(parts) >= total:
                    outcomes = [read(f"{self._directory}/{name}")[1] for name in parts]
            yield outcomes
            if outcomes is not None:
                self._shelf.delete(self._size)  # First: without a size, a late copy of a part does nothing.
                shutil.rmtree(self._directory, ignore_errors=True)

    def _total(self) -> int | None:
        size = read(self._size)[1]
        return int(size) + _length(self._added) if size else None

    def _count(self, path: str) -> None:
        while True:
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
                break
            except FileNotFoundError:
                self._create(path)
        try:
            os.write(descriptor, b".")
            if self._shelf.fsync:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _create(self, path: str) -> None:
        """By a link, so that no other user meets the file before it has its mode."""
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            self._shelf.writer.make_directory(self._directory)
            os.close(self._shelf.writer.create(new := temporary(path)))
            try:
                os.link(new, path)
            finally:
                os.unlink(new)


def _is_part(name: str) -> bool:
    return name.startswith(_PART) and "." not in name


def _length(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def _lock(descriptor: int) -> None:
    """Never blocks in the kernel, since the holder may be another greenlet of this thread."""
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_LOCK_SECONDS)
