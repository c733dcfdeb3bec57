"""Telling by one stat whether a directory needs to be listed again."""

import os
import time


class Changes:
    """Compares a directory with how it was when it was last noted."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._noted: tuple[int, int] | None = None

    def note(self) -> None:
        """Call this before the listing."""
        self._noted = None
        if stamp := self._stamp():
            # A change within the same tick of the filesystem's clock would leave the time as it is.
            tick = 2e9 if stamp[0] % 10**9 == 0 else 5e7
            self._noted = stamp if abs(time.time_ns() - stamp[0]) > tick else None

    def forget(self) -> None:
        self._noted = None

    def may_have_changed(self) -> bool:
        return self._noted is None or self._stamp() != self._noted

    def has_changed_within(self, seconds: float) -> bool:
        stamp = self._stamp()
        return stamp is not None and abs(time.time_ns() - stamp[0]) < seconds * 1e9

    def _stamp(self) -> tuple[int, int] | None:
        """A copy that takes the directory's place may have the same time, but not the same inode."""
        try:
            status = os.stat(self._directory)
        except FileNotFoundError:
            return None
        return status.st_mtime_ns, status.st_ino
