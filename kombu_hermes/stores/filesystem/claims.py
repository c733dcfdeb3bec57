"""A claim's life on disk. Every step is one rename or unlink, so a crash leaves the message in one place."""

import contextlib
import os
import time

from kombu_hermes import native
from kombu_hermes.stores.filesystem import files, line_tree, names, reasons, system
from kombu_hermes.stores.filesystem.layout import QueueDirectory
from kombu_hermes.stores.values import Failure


class ClaimedFile:
    """One file in processing/. The lock keeps a renewal from renaming it under an ack."""

    __slots__ = ("_directory", "_held", "_lock", "_name", "crashes", "is_settled", "label", "path")

    def __init__(self, directory: QueueDirectory, label: str, name: str, held: "Held") -> None:
        self._directory = directory
        self._held = held
        self.label = label
        self._name = name
        self._lock = native.lock()
        self.is_settled = False
        self.path = self._path_now()
        self.crashes: int | None = None  # None on a first delivery.

    @classmethod
    def take(
        cls, directory: QueueDirectory, source: str, name: str, label: str, held: "Held"
    ) -> "ClaimedFile | None":
        """None if another worker came first."""
        if len(name) * 4 > names.LONGEST and len(os.fsencode(name)) > names.LONGEST:
            name = names.digest(name) + names.SUFFIX
        claim = held[label] = cls(directory, label, name, held)
        is_taken = False
        try:
            is_taken = move(source, claim.path, directory)
        finally:
            if not is_taken:
                claim.forget()
        if is_taken and os.access(directory.returns + name, os.F_OK):
            claim.crashes = 0
            with contextlib.suppress(OSError, ValueError):
                claim.crashes = int(files.read_if_present(directory.returns + name) or 0)
        return claim if is_taken else None

    def renew(self) -> bool:
        """False if the claim was lost."""
        with self._lock:
            if self.is_settled:
                return True
            path = self._path_now()
            if not (self._is_here() and move(self.path, path, self._directory)):
                self.forget()
                return False
            self.path = path
            return True

    def forget(self) -> None:
        """Stop counting as held. If the file still turns up, the next maintenance returns it."""
        self._held.pop(self.label, None)

    def ack(self) -> None:
        with self._lock:
            if files.remove(self.path) or (self._is_here() and files.remove(self.path)):
                self._leave()
            self.forget()

    def release(self, *, crashed: bool) -> None:
        with self._lock:
            if self._is_here():
                name = self._free_name(self._directory.new)
                with contextlib.suppress(OSError):  # A full disk must not keep the message from returning.
                    self._directory.note_returns(name, (self.crashes or 0) + crashed)
                self.is_settled = move(self.path, self._directory.new + name, self._directory)
            self.forget()

    def fail(self, failure: Failure) -> None:
        with self._lock:
            if self._is_here():
                path = self._directory.failed + self._free_name(self._directory.failed)
                reasons.write(self._directory, path, failure)
                if move(self.path, path, self._directory):
                    self._leave()
            self.forget()

    def forward(self, target: QueueDirectory) -> None:
        with self._lock:
            if self._is_here() and move(self.path, target.new + self._free_name(target.new), target):
                self._leave()
            self.forget()

    def block(self, line: str, order: float) -> None:
        """The count of crashes goes into the name, since the file that has it is collected after an hour."""
        name = self._name
        if not names.is_unique(name):  # Another of this name may be in new/ when it returns.
            name = names.message_name(names.due_of(names.sort_key(name)[1]))
        file_name = line_tree.BlockedName(order, self.crashes, name).file_name()
        with self._lock:
            while self._is_here():
                place = line_tree.place_for(line, file_name)
                with contextlib.suppress(FileNotFoundError):  # Somebody removed the empty directory.
                    self._directory.writer.make_directory(place)
                    system.patiently(os.replace, self.path, place + file_name)
                    self.is_settled = True
            if self.is_settled and name != self._name:
                self._leave()
            self.forget()

    def _is_here(self) -> bool:
        """A copy that has taken the directory's place may have the claim under an earlier renewal's name."""
        if self.is_settled or files.exists(self.path):
            return not self.is_settled
        for name in files.names_in(self._directory.processing, f"-{self.label}~{self._name}"):
            self.path = self._directory.processing + name
            return True
        return False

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


#: The claims of one owner that are not yet settled, by label.
Held = dict[str, ClaimedFile]


@system.patient_on_windows
def move(source: str, target: str, target_queue: QueueDirectory) -> bool:
    """False if the source has gone. A deleted target directory is made again."""
    for _ in range(2):
        try:
            os.replace(source, target)
        except FileNotFoundError as error:
            if not os.path.lexists(source):
                return False
            target_queue.make()
            failure = error
        else:
            return True
    raise failure
