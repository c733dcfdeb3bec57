"""The count of one chord's finished parts, in a directory of its own.

size             how many parts the header has
size-failed      the same file, once the chord's failure has been reported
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

from celery_hermes.backend.result_files import CHORD_SUFFIX, ResultFiles, read, temporary
from kombu_hermes.stores.filesystem import files, names

_PART = "part-"
_LOCK_SECONDS = 0.002


class ChordCounter:
    """One chord's directory."""

    def __init__(self, result_files: ResultFiles, key: str, lifetime: float | None) -> None:
        self._files = result_files
        self._lifetime = lifetime
        self._directory = result_files.path(key) + CHORD_SUFFIX
        self._size, self._failed_size, self._returned, self._added = (
            f"{self._directory}/{name}" for name in ("size", "size-failed", ".returned", ".added")
        )

    def set_size(self, size: int) -> None:
        with files.translated("start a chord"):
            self._files.write(self._size, b"%d" % size, self._lifetime)
        self._files.sweep_if_due(os.path.dirname(self._directory))

    def grow(self) -> None:
        with files.translated("add to a chord"):
            self._count(self._added)

    def record(self, task_id: str, outcome: bytes) -> bool:
        """Whether the chord may now be complete.

        The count comes first, so a crash or a second run leaves it too high, which costs only a listing.
        """
        with files.translated("record a part of a chord"):
            self._count(self._returned)
            self._files.write(f"{self._directory}/{_PART}{names.digest(task_id)}", outcome, self._lifetime)
            total = self._total()
            return total is not None and _length(self._returned) >= total

    @contextlib.contextmanager
    def locked(self) -> Iterator[list[bytes] | None]:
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

    def exists(self) -> bool:
        with files.translated("read a chord"):
            return self._total() is not None

    def has_failed(self) -> bool:
        return os.path.exists(self._failed_size)

    def mark_failed(self) -> None:
        """By a rename, which needs no free space."""
        with files.translated("finish a chord"), contextlib.suppress(FileNotFoundError):
            os.replace(self._size, self._failed_size)

    def delete(self) -> None:
        for size in (self._size, self._failed_size):  # First, since a part that finds no size does nothing.
            self._files.delete(size)
        shutil.rmtree(self._directory, ignore_errors=True)

    def _total(self) -> int | None:
        size = read(self._size)[1] or read(self._failed_size)[1]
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
            if self._files.fsync:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _create(self, path: str) -> None:
        """By a link, so that no other user meets the file before it has its mode."""
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            self._files.writer.make_directory(self._directory)
            os.close(self._files.writer.create(new := temporary(path)))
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
