"""The count of one chord's finished parts, in a directory of its own.

size             how many parts the header has
size-failed      the same file, once the chord's failure has been reported
part-<digest>    one part's outcome, named for its task, so that a task that runs twice counts once
.returned        a byte for each time that a part returned. Its lock is held by whoever finishes the chord
.added           a byte for each part that ``add_to_chord`` added
"""

import contextlib
import os
import shutil
from collections.abc import Iterator

from celery_hermes.backend.result_files import CHORD_SUFFIX, ResultFiles, read
from kombu_hermes.stores.filesystem import files, locks, names, system

_PART = "part-"


class ChordCounter:
    """One chord's directory."""

    def __init__(self, result_files: ResultFiles, key: str, lifetime: float | None) -> None:
        self._files = result_files
        self._lifetime = lifetime
        self._is_deleted = False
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
                stack.enter_context(locks.locked(system.patiently(os.open, self._returned, os.O_RDONLY)))
                total = self._total()
                parts = [name for name in files.listing(self._directory) if _is_part(name)]
                if total is not None and len(parts) >= total:
                    outcomes = [read(f"{self._directory}/{name}")[1] for name in parts]
            yield outcomes
        if self._is_deleted:  # Only now, since Windows cannot delete the file that is locked.
            shutil.rmtree(self._directory, ignore_errors=True)

    def exists(self) -> bool:
        with files.translated("read a chord"):
            return self._total() is not None

    def has_failed(self) -> bool:
        return os.path.exists(self._failed_size)

    def mark_failed(self) -> None:
        """By a rename, which needs no free space."""
        with files.translated("finish a chord"), contextlib.suppress(FileNotFoundError):
            files.rename(self._size, self._failed_size)

    def delete(self) -> None:
        """Call this within ``locked``. A part that finds no size does nothing."""
        for size in (self._size, self._failed_size):
            self._files.delete(size)
        self._is_deleted = True

    def _total(self) -> int | None:
        size = read(self._size)[1] or read(self._failed_size)[1]
        return int(size) + _length(self._added) if size else None

    def _count(self, path: str) -> None:
        self._files.append(path, b".", durable=True)


def _is_part(name: str) -> bool:
    return name.startswith(_PART) and "." not in name


def _length(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0
