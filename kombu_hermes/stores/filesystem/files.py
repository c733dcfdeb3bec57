"""Reading, listing and removing files, and the errors of all that."""

import contextlib
import errno
import itertools
import operator
import os
import shutil
import time
from collections.abc import Generator, Iterator

from kombu_hermes.errors import StoreError, StoreFull
from kombu_hermes.stores.filesystem import system

#: No write takes this long, so an older temporary file has lost its writer.
STALE_SECONDS = 3600

# A link must not lead out of the queue, and a pipe must not block the worker.
_READ = os.O_RDONLY | system.BINARY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
_FIRST_READ = 16384

_NO_SPACE = "Free some space or inodes. What was accepted is safe"
_NO_RIGHT = (
    "Give this user access. For two users on one directory, see its group and mode, or dir_mode and file_mode"
)
_ADVICE = {errno.ENOSPC: _NO_SPACE, errno.EDQUOT: _NO_SPACE, errno.EACCES: _NO_RIGHT, errno.EPERM: _NO_RIGHT}
_NOT_A_FILE = (errno.ELOOP, errno.EISDIR, errno.ENXIO, errno.EAGAIN)


def store_error(doing: str, error: OSError) -> StoreError:
    advice = _ADVICE.get(error.errno or 0)
    kind = StoreFull if advice == _NO_SPACE else StoreError
    return kind(f"Cannot {doing}: {error}" + (f". {advice}" if advice else ""))


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise store_error(doing, error) from error


class _Opener:
    """Opens files to read. On Linux it spares their access time, whose update costs a write."""

    def __init__(self) -> None:
        self._flags = _READ | getattr(os, "O_NOATIME", 0)

    def open(self, path: str) -> int:
        try:
            return os.open(path, self._flags)
        except PermissionError:  # Only a file's owner may open it with O_NOATIME.
            self._flags = _READ
        return os.open(path, _READ)


_open = system.patient_on_windows(_Opener().open)


def read_message(path: str, limit: int) -> tuple[bytes, str | None]:
    """The body, or why this file cannot be one."""
    try:
        descriptor = _open(path)
        try:
            body = os.read(descriptor, _FIRST_READ)
            if len(body) == _FIRST_READ:
                if (size := os.fstat(descriptor).st_size) > limit:
                    return b"", f"The body has {size} bytes; max_message_bytes is {limit}"
                with open(descriptor, "rb", buffering=0, closefd=False) as rest:
                    body += rest.read()
        finally:
            os.close(descriptor)
    except PermissionError:
        return b"", f"The file may not be read by this user. {_NO_RIGHT}"
    except OSError as error:
        if error.errno in _NOT_A_FILE:
            return b"", "It is not a regular file"
        raise
    return body, None


def read_if_present(path: str) -> bytes | None:
    """Another user may have just made the directory, and not yet given it its owner and mode."""
    return system.patiently(_read_if_present, path)


@system.in_turn_on_windows
def _read_if_present(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return None


def exists(path: str) -> bool:
    """Cheaper than ``os.path.lexists``, which raises inside. A broken link counts, where there are links."""
    return os.access(path, os.F_OK, follow_symlinks=system.IS_WINDOWS)


@system.patient_on_windows
@system.in_turn_on_windows
def rename(source: str, target: str) -> None:
    os.replace(source, target)


@system.patient_on_windows
def remove(path: str) -> bool:
    """Whether it was there."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    except (IsADirectoryError, PermissionError):  # For a directory, macOS and Windows raise PermissionError.
        if not os.path.isdir(path):
            raise
        shutil.rmtree(path, ignore_errors=True)
    return True


def listing(directory: str) -> list[str]:
    """All the names of a small directory. A missing one is empty."""
    try:
        return system.patiently(os.listdir, directory)
    except FileNotFoundError:
        return []


def entries_in(directory: str) -> Iterator[os.DirEntry[str]]:
    """Stream a listing. A missing directory is empty."""
    try:
        entries = system.patiently(os.scandir, directory)
    except FileNotFoundError:
        return
    with entries:
        yield from entries


def names_in(directory: str, suffix: str = "") -> Iterator[str]:
    return (name for entry in entries_in(directory) if (name := entry.name).endswith(suffix))


def slices_of(directory: str, size: int) -> Generator[list[str], None, None]:
    """A listing in lists of names, which is the fastest way. Only the last is shorter than ``size``."""
    try:
        entries = system.patiently(os.scandir, directory)
    except FileNotFoundError:
        return
    with entries:
        found = map(operator.attrgetter("name"), entries)
        while some := list(itertools.islice(found, size)):
            yield some


def stale_names_in(directory: str, seconds: float = STALE_SECONDS, suffix: str = "") -> Iterator[str]:
    before = time.time() - seconds
    for name in names_in(directory, suffix):
        try:
            changed = os.lstat(os.path.join(directory, name)).st_mtime
        except FileNotFoundError:
            continue
        if changed < before:
            yield name
