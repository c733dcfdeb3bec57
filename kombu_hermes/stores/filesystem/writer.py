"""Writing files under the store's rules: atomically, and with the chosen access and durability."""

import contextlib
import errno
import os

from kombu_hermes.stores.access import Access
from kombu_hermes.stores.filesystem import files, system
from kombu_hermes.stores.filesystem.options import FilesystemOptions

_WRITE = os.O_WRONLY | system.BINARY
_ATTEMPTS = 50


class Writer:
    """Makes the files and directories under one root."""

    def __init__(self, root: str, options: FilesystemOptions, *, durable: bool = True) -> None:
        self.root = root
        self.is_durable = options.fsync and durable
        self._access = Access(root, options.dir_mode, options.file_mode)

    def make_directory(self, path: str) -> None:
        if os.path.isdir(path):
            return
        path = path.rstrip("/")
        if (parent := os.path.dirname(path)) != path:
            self.make_directory(parent)
        try:
            system.patiently(self._access.make_directory, path)
        except FileExistsError:
            if os.path.isfile(path):
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path) from None
            return
        self.flush_directory(parent)

    def create(self, path: str) -> int:
        """Open a new file for writing."""
        return self._access.create(path, _WRITE)

    def write(self, temporary: str, path: str, data: bytes) -> None:
        """Write whole or not at all. Missing directories are made, also if one is removed meanwhile."""
        for _ in range(_ATTEMPTS):
            try:
                return system.patiently(self.write_once, temporary, path, data)
            except FileNotFoundError:
                with contextlib.suppress(FileNotFoundError):
                    self.make_directory(os.path.dirname(temporary))
                    self.make_directory(os.path.dirname(path))
        return self.write_once(temporary, path, data)

    def write_once(self, temporary: str, path: str, data: bytes) -> None:
        try:
            self.write_new(temporary, data, self.is_durable)
            files.rename(temporary, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise
        if self.is_durable:
            self.flush_directory(os.path.dirname(path))

    def write_new(self, path: str, data: bytes, flush: bool) -> None:
        """Write a new file in place. An error may leave a part of it."""
        descriptor = self._access.create(path, _WRITE)
        try:
            written = os.write(descriptor, data)
            while written < len(data):
                written += os.write(descriptor, data[written:])
            if flush:
                system.flush(descriptor)
        finally:
            os.close(descriptor)

    def rename(self, source: str, path: str) -> None:
        files.rename(source, path)
        self.flush_directory(os.path.dirname(path))

    def flush_directory(self, path: str) -> None:
        if self.is_durable:
            # A transient directory may be gone already, with all that was in it.
            with contextlib.suppress(FileNotFoundError):
                system.flush_directory(path)
