"""A claim's life on disk. Every step is one rename or unlink, so a crash leaves the message in one place."""

import contextlib
import os
import time

from kombu_hermes import native
from kombu_hermes.stores.filesystem import files, line_tree, names, reasons
from kombu_hermes.stores.filesystem.layout import QueueDirectory
from kombu_hermes.stores.values import Failure


class ClaimedFile:
    """One file in processing/. The lock keeps a renewal from renaming it under an ack."""

    __slots__ = ("_directory", "_lock", "_name", "crashes", "is_settled", "label", "path")

    def __init__(self, directory: QueueDirectory, label: str, name: str) -> None:
        self._directory = directory
        self.label = label
        self._name = name
        self._lock = native.lock()
        self.is_settled = False
        self.path = self._path_now()
        self.crashes: int | None = None  # None on a first delivery.

    @classmethod
    def take(cls, directory: QueueDirectory, source: str, name: str, label: str) -> "ClaimedFile | None":
        """None if another worker came first."""
        if len(name) * 4 > names.LONGEST and len(os.fsencode(name)) > names.LONGEST:
            name = names.digest(name) + names.SUFFIX
        held = cls(directory, label, name)
        if not move(source, held.path, directory):
            return None
        if os.access(directory.returns + name, os.F_OK):
            held.crashes = 0
            with contextlib.suppress(OSError, ValueError):
                held.crashes = int(files.read_if_present(directory.returns + name) or 0)
        return held

    def renew(self) -> bool:
        """False if the claim was lost."""
        with self._lock:
            if self.is_settled:
                return True
            path = self._path_now()
            if not move(self.path, path, self._directory):
                return False
            self.path = path
            return True

    def ack(self) -> None:
        with self._lock:
            if files.remove(self.path):
                self._leave()

    def release(self, *, crashed: bool) -> None:
        with self._lock:
            if not os.path.lexists(self.path):
                return
            name = self._free_name(self._directory.new)
            with contextlib.suppress(OSError):  # A full disk must not keep the message from returning.
                self._directory.note_returns(name, (self.crashes or 0) + crashed)
            self.is_settled = move(self.path, self._directory.new + name, self._directory)

    def fail(self, failure: Failure) -> None:
        with self._lock:
            if not os.path.lexists(self.path):
                return
            path = self._directory.failed + self._free_name(self._directory.failed)
            reasons.write(self._directory, path, failure)
            if move(self.path, path, self._directory):
                self._leave()

    def forward(self, target: QueueDirectory) -> None:
        with self._lock:
            if move(self.path, target.new + self._free_name(target.new), target):
                self._leave()

    def block(self, line: str, order: float) -> None:
        """The count of crashes goes into the name, since the file that has it is collected after an hour."""
        name = self._name
        if not names.is_unique(name):  # Another of this name may be in new/ when it returns.
            name = names.message_name(names.due_of(names.sort_key(name)[1]))
        file_name = line_tree.BlockedName(order, self.crashes, name).file_name()
        with self._lock:
            while not self.is_settled and os.path.lexists(self.path):
                place = line_tree.place_for(line, file_name)
                with contextlib.suppress(FileNotFoundError):  # Somebody removed the empty directory.
                    self._directory.writer.make_directory(place)
                    os.rename(self.path, place + file_name)
                    self.is_settled = True
            if self.is_settled and name != self._name:
                self._leave()

    def _leave(self) -> None:
        self.is_settled = True
        if self.crashes is not None:
            self._directory.forget_returns(self._name)

    def _path_now(self) -> str:
        return f"{self._directory.processing}{int(time.time())}-{self.label}~{self._name}"

    def _free_name(self, directory: str) -> str:
        """A rename overwrites, and a hand-made name such as job.json may be there already."""
        if names.is_unique(self._name) or not os.path.lexists(directory + self._name):
            return self._name
        return names.message_name(time.time())


def move(source: str, target: str, target_queue: QueueDirectory) -> bool:
    """False if the source has gone. A deleted target directory is made again."""
    for _ in range(2):
        try:
            os.rename(source, target)
        except FileNotFoundError as error:
            if not os.path.lexists(source):
                return False
            target_queue.make()
            failure = error
        else:
            return True
    raise failure
