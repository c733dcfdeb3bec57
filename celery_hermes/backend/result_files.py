"""Values that expire, one to a file.

<root>/.kombu/results/<xx>/<digest>          a task's state, or a saved group
<root>/.kombu/results/<xx>/<digest>.chord/   an unfinished chord
<root>/.kombu/results/<xx>/<digest>.updates  the states that a task has passed through: see updates.py
<root>/.kombu/results/<xx>/.swept            when this shard was last cleared of what had expired

A file is the line ``hermes-result 1 <expiry in Unix seconds, or inf>``, and then the value. The 256 shards
keep a sweep short, and let a waiter hear of few results but its own.
"""

import contextlib
import math
import os
import shutil
import time

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.filesystem import files, locks, names, system
from kombu_hermes.stores.filesystem.options import FilesystemOptions
from kombu_hermes.stores.filesystem.writer import Writer

CHORD_SUFFIX = ".chord"
UPDATES_SUFFIX = ".updates"
_TEMPORARY_SUFFIX = ".tmp"
_MAGIC = b"hermes-result 1 "
_SWEPT = ".swept"
_LONGEST_SWEEP_PERIOD = 3600.0
_DAY = 86400.0


class ResultFiles:
    """Reads, writes and collects the files under one root."""

    def __init__(self, root: str, options: FilesystemOptions, usual_lifetime: float | None) -> None:
        self.writer = Writer(root, options)
        self._directory = root.rstrip("/") + "/.kombu/results"
        self._sweep_age = min(usual_lifetime or _DAY, _DAY)  # A sweep does not open younger files.
        self._sweep_period = min(self._sweep_age, _LONGEST_SWEEP_PERIOD)
        self._sweep_at: dict[str, float] = {}

    def path(self, key: str) -> str:
        name = names.digest(key)
        return f"{self._directory}/{name[:2]}/{name}"

    def get(self, path: str) -> bytes | None:
        with files.translated("read a result"):
            expiry, value = read(path)
        return value if expiry > time.time() else None

    def put(self, path: str, value: bytes, lifetime: float | None) -> None:
        with files.translated("write a result"):
            self.write(path, value, lifetime)
        self.sweep_if_due(os.path.dirname(path))

    def write(self, path: str, value: bytes, lifetime: float | None) -> None:
        expiry = time.time() + lifetime if lifetime else math.inf
        self.writer.write(temporary(path), path, b"%b%.3f\n%b" % (_MAGIC, expiry, value))

    def append(self, path: str, data: bytes, *, durable: bool) -> None:
        """Add to the end of a file that other processes add to as well."""
        with contextlib.ExitStack() as stack:
            descriptor = self._open_to_append(path)
            if system.IS_WINDOWS:  # Windows appends in two steps, so two writers could overwrite each other.
                stack.enter_context(locks.locked(descriptor))
            else:
                stack.callback(os.close, descriptor)
            os.write(descriptor, data)
            if durable and self.writer.is_durable:
                system.flush(descriptor)

    def _open_to_append(self, path: str) -> int:
        while True:
            try:
                return system.patiently(os.open, path, os.O_WRONLY | os.O_APPEND | system.BINARY)
            except FileNotFoundError:
                system.patiently(self._create, path)

    def _create(self, path: str) -> None:
        """By a link, so that no other user meets the file before it has its mode."""
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            self.writer.make_directory(os.path.dirname(path))
            os.close(self.writer.create(new := temporary(path)))
            try:
                _name_unless_taken(new, path)
            finally:
                files.remove(new)

    def delete(self, path: str) -> None:
        with files.translated("delete a result"):
            files.remove(path)

    def sweep_all(self) -> None:
        with files.translated("delete expired results"):
            for name in files.names_in(self._directory):
                self._sweep(f"{self._directory}/{name}", 0)

    def sweep_if_due(self, shard: str) -> None:
        """Delete what has expired in a shard, unless its marker shows that another writer did so lately."""
        now = time.time()
        if now < self._sweep_at.get(shard, 0):
            return
        self._sweep_at[shard] = now + self._sweep_period
        marker = f"{shard}/{_SWEPT}"
        with contextlib.suppress(OSError):  # The result is stored, and the next sweep tries again.
            if not os.path.exists(marker) or os.stat(marker).st_mtime + self._sweep_period <= now:
                self.writer.write(temporary(marker), marker, b"")
                self._sweep(shard, self._sweep_age)

    def _sweep(self, shard: str, age: float) -> None:
        for name in files.stale_names_in(shard, self._sweep_period, UPDATES_SUFFIX):
            files.remove(f"{shard}/{name}")
        for name in files.stale_names_in(shard, age):
            path = f"{shard}/{name}"
            # Another sweeper came first, or a newer release wrote it.
            with contextlib.suppress(FileNotFoundError, StoreError):
                if name.endswith(_TEMPORARY_SUFFIX):
                    if os.stat(path).st_mtime + files.STALE_SECONDS < time.time():
                        files.remove(path)
                elif name.endswith(CHORD_SUFFIX):
                    _sweep_chord(path)
                elif name != _SWEPT and not name.endswith(UPDATES_SUFFIX) and _has_expired(path):
                    _remove_expired(path)


def temporary(path: str) -> str:
    return f"{path}.{names.token()}{_TEMPORARY_SUFFIX}"


def read(path: str) -> tuple[float, bytes]:
    """The expiry and the value. A file that is missing, or that a power cut emptied, expired long ago."""
    header, _, value = (files.read_if_present(path) or b"").partition(b"\n")
    return _expiry(header, path), value


def _expiry(header: bytes, path: str) -> float:
    if not header.strip(b"\0"):
        return 0.0
    with contextlib.suppress(ValueError):
        if header.startswith(_MAGIC):
            return float(header[len(_MAGIC) :])
    raise StoreError(f"{path} is damaged, or a newer kombu-hermes wrote it")


@system.patient_on_windows
def _has_expired(path: str) -> bool:
    with open(path, "rb") as file:
        return _expiry(file.readline(64), path) <= time.time()


def _remove_expired(path: str) -> None:
    """Move the file aside and check it again, since a writer may have just replaced it."""
    files.rename(path, aside := temporary(path))
    if not _has_expired(aside):
        with contextlib.suppress(FileExistsError):
            _name_unless_taken(aside, path)
    files.remove(aside)


def _name_unless_taken(source: str, path: str) -> None:
    """Raise FileExistsError rather than replace a file. The source may stay, or go."""
    (os.rename if system.IS_WINDOWS else os.link)(source, path)


def _sweep_chord(path: str) -> None:
    """A chord lives for as long as any of its values does. Its other files have a dot in their names."""
    values = [f"{path}/{name}" for name in files.names_in(path) if "." not in name]
    is_new = not values and os.stat(path).st_mtime + files.STALE_SECONDS > time.time()
    if not is_new and all(map(_has_expired, values)):
        shutil.rmtree(path, ignore_errors=True)
