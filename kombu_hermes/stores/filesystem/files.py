"""Reading and writing files under the store's rules: atomic, with the chosen modes and durability."""

import contextlib
import errno
import itertools
import os
import shutil
import stat
import time
from collections.abc import Iterator

from kombu_hermes.errors import StoreError, StoreFull
from kombu_hermes.stores.filesystem.options import FilesystemOptions

#: No write takes this long, so an older temporary file has lost its writer.
STALE_SECONDS = 3600

_BINARY = getattr(os, "O_BINARY", 0)
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
# A link must not lead out of the queue, and a pipe must not block the worker.
_READ = os.O_RDONLY | _BINARY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
_FIRST_READ = 16384
_ATTEMPTS = 10

_NO_SPACE = "Free some space or inodes. What was accepted is safe"
_NO_RIGHT = "Give this user access. For two users on one directory, see dir_mode and file_mode"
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


class Writer:
    """Makes files and directories with the modes and the durability of the options."""

    def __init__(self, options: FilesystemOptions, *, durable: bool = True) -> None:
        self._dir_mode = options.dir_mode
        self._file_mode = options.file_mode
        self._fsync = options.fsync and durable

    def make_directory(self, path: str) -> None:
        path = path.rstrip("/") or "/"
        parent = os.path.dirname(path)
        if not os.path.exists(parent):
            self.make_directory(parent)
        try:
            os.mkdir(path, self._dir_mode or 0o775)
        except FileExistsError:
            if os.path.isfile(path):
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path) from None
            return
        if self._dir_mode is not None:
            # An inherited setgid bit stays: it is what keeps two users' files in one group.
            os.chmod(path, self._dir_mode | os.stat(path).st_mode & stat.S_ISGID)
        self._sync_directory(parent)

    def create(self, path: str) -> int:
        """Open a new file for writing."""
        descriptor = os.open(path, _CREATE, self._file_mode or 0o666)
        if self._file_mode is not None:
            try:
                os.chmod(path, self._file_mode)
            except OSError:
                os.close(descriptor)
                raise
        return descriptor

    def write(self, temporary: str, path: str, data: bytes) -> None:
        """Write whole or not at all. Missing directories are made, also if one is removed meanwhile."""
        for attempt in itertools.count(1):
            try:
                return self.write_once(temporary, path, data)
            except FileNotFoundError:
                if attempt == _ATTEMPTS:
                    raise
                with contextlib.suppress(FileNotFoundError):
                    self.make_directory(os.path.dirname(temporary))
                    self.make_directory(os.path.dirname(path))
        return None

    def write_once(self, temporary: str, path: str, data: bytes) -> None:
        try:
            descriptor = self.create(temporary)
            try:
                written = os.write(descriptor, data)
                while written < len(data):
                    written += os.write(descriptor, data[written:])
                if self._fsync:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)
            os.replace(temporary, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise
        if self._fsync:
            self._sync_directory(os.path.dirname(path))

    def rename(self, source: str, path: str) -> None:
        os.replace(source, path)
        self._sync_directory(os.path.dirname(path))

    def _sync_directory(self, path: str) -> None:
        if self._fsync:
            # A transient directory may be gone already, with all that was in it.
            with contextlib.suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def read_message(path: str, limit: int) -> tuple[bytes, str | None]:
    """The body, or why this file cannot be one."""
    try:
        descriptor = os.open(path, _READ)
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
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return None


def remove(path: str) -> bool:
    """Whether it was there."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    except (IsADirectoryError, PermissionError):  # The second is how macOS says the first.
        if not os.path.isdir(path):
            raise
        shutil.rmtree(path, ignore_errors=True)
    return True


def listing(directory: str) -> list[str]:
    """All the names of a small directory. A missing one is empty."""
    try:
        return os.listdir(directory)
    except FileNotFoundError:
        return []


def names_in(directory: str, suffix: str = "") -> Iterator[str]:
    """Stream a listing. A missing directory is empty."""
    try:
        entries = os.scandir(directory)
    except FileNotFoundError:
        return
    with entries:
        for entry in entries:
            if entry.name.endswith(suffix):
                yield entry.name


def stale_names_in(directory: str, seconds: float = STALE_SECONDS) -> Iterator[str]:
    before = time.time() - seconds
    for name in names_in(directory):
        try:
            changed = os.lstat(os.path.join(directory, name)).st_mtime
        except FileNotFoundError:
            continue
        if changed < before:
            yield name
