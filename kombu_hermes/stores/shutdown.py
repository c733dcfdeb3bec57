"""Hermes's shutdown signal: a time that stops every worker started before it."""

import logging
import math
import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path

from kombu_hermes.errors import StoreError
from kombu_hermes.formats.hermes import numeric
from kombu_hermes.stores.access import Access
from kombu_hermes.stores.base import ShutdownSignal

logger = logging.getLogger("kombu_hermes")


def stamp() -> bytes:
    """The present, as PHP writes it into the file or key."""
    return f"{time.time():.6f}".encode()


def parse_stamp(data: bytes) -> float | None:
    return numeric(data.decode("utf-8-sig", "replace"))


def is_due(moment: float | None, started: float) -> bool:
    return moment is not None and started < moment <= time.time()


def names_file(where: str | os.PathLike[str]) -> bool:
    """A Path does, and so does text that starts with / or ./. Other text is the store's to interpret."""
    return isinstance(where, os.PathLike) or where.startswith(("/", "./"))


class FileSignal(ShutdownSignal):
    """The signal in a file. A new file follows its directory, so that all who could make it can write it."""

    def __init__(self, path: str | os.PathLike[str], mode: int | None = None) -> None:
        self._path = Path(path).absolute()
        self._access = Access(str(self._path.parent), None, mode, follows_sticky=True)

    def send(self) -> None:
        # In place, as PHP does, to keep the file's owner. A reader that catches it empty uses the mtime.
        try:
            try:
                descriptor = self._access.create(str(self._path), os.O_WRONLY)
                is_new = True
            except FileExistsError:  # Linux refuses O_CREAT on another user's file in a directory like /tmp.
                descriptor = os.open(self._path, os.O_WRONLY | os.O_TRUNC)
                is_new = False
            with open(descriptor, "wb") as file:
                file.write(stamp())
            if is_new and self._may_shut_php_out():
                logger.warning(
                    "The new file %s belongs to this user. PHP's shutdown() sets its time, which only the "
                    "owner may do. If PHP runs as another user, chown the file to that user.",
                    self._path,
                )
        except OSError as error:
            raise StoreError(f"Cannot write the shutdown file: {error}") from error

    def watch(self, started: float) -> Callable[[], bool]:
        return lambda: is_due(self._moment(), started)

    def _may_shut_php_out(self) -> bool:
        """Whether other users share the directory, and the file could not be given to one of them."""
        if sys.platform == "win32":
            return False
        directory, owner = self._path.parent.stat(), self._path.stat().st_uid
        is_shared = directory.st_uid != owner or bool(directory.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
        return is_shared and owner == os.geteuid()

    def _moment(self) -> float | None:
        try:
            with self._path.open("rb") as file:
                written = parse_stamp(file.read(64))
                touched = math.floor(os.fstat(file.fileno()).st_mtime)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Cannot read the shutdown file: {error}") from error
        return touched if written is None else max(written, touched)
