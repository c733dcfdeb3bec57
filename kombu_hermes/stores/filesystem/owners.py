"""Who holds a claim, and whether they live: each claimant keeps a lock that the kernel drops at its death."""

import contextlib
import itertools
import logging
import os
import time
import weakref

from kombu_hermes import native
from kombu_hermes.stores.filesystem import files, names, system
from kombu_hermes.stores.filesystem.claims import Held
from kombu_hermes.stores.filesystem.layout import Layout

logger = logging.getLogger("kombu_hermes")

#: A living owner locks a copy of its file within a second. This long after, the copy's owner is dead.
_COPY_SECONDS = 2.5

_claimants: "weakref.WeakValueDictionary[str, Owner]" = weakref.WeakValueDictionary()


class Owner:
    """Takes its lock with its first claim."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._numbers = itertools.count()
        self._descriptor: int | None = None
        self._id = ""
        self._has_claimed = False
        self.held: Held = {}
        self.forget()

    def next_label(self) -> str:
        """What stands between the time and the name in a claim. No two claims share one."""
        if not self._has_claimed:
            _claimants[self._id] = self
            if error := self.assert_life():
                text = "If this process dies, its messages return only after visibility_timeout. %s"
                logger.warning(text, files.store_error("make its lock file", error))
            self._has_claimed = True
        return f"{'nolock' if self._descriptor is None else 'py'}{self._id}.{next(self._numbers)}"

    def assert_life(self) -> OSError | None:
        """Make the lock file if it is missing or a copy. No error stops the claims that empty a full disk."""
        with self._lock:
            if self._id in _claimants and not self._has_lock_file():
                try:
                    self._make_lock_file()
                except OSError as error:
                    return error
        return None

    def _has_lock_file(self) -> bool:
        try:
            named = os.stat(self._layout.owners + self._id)
            return self._descriptor is not None and os.path.samestat(named, os.fstat(self._descriptor))
        except OSError:
            return False

    def _make_lock_file(self) -> None:
        """It is locked before it gets its name, so it never looks like a dead owner's.

        Windows can neither rename nor delete an open file, so there it is made in place.
        The file holds its own inode number, by which others know a copy.
        """
        for directory in (self._layout.owners, self._layout.tmp):
            self._layout.writer.make_directory(directory)
        path = self._layout.owners + self._id
        temporary = path if system.IS_WINDOWS else self._layout.tmp + names.token()
        descriptor = self._layout.writer.create(temporary)
        try:
            while not system.try_lock(descriptor):  # On Windows, another worker is looking at it.
                native.original("time", "sleep")(0.001)
            with contextlib.suppress(OSError):  # The lock needs no free space.
                os.write(descriptor, b"%d" % os.fstat(descriptor).st_ino)
            if temporary != path:
                os.replace(temporary, path)
        except OSError:
            os.close(descriptor)
            files.remove(temporary)
            raise
        self._unlock()
        self._descriptor = descriptor

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                self._unlock()  # First, since Windows cannot delete an open file.
                with contextlib.suppress(OSError):
                    os.unlink(self._layout.owners + self._id)
            self.forget()

    def forget(self) -> None:
        """Become a new owner, which holds nothing."""
        _claimants.pop(self._id, None)
        self._unlock()
        self._id = names.token()
        self.held = {}
        self._lock = native.lock()
        self._has_claimed = False

    def _unlock(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    __del__ = _unlock


def assert_lives() -> None:
    """For every owner in this process."""
    for reference in _claimants.valuerefs():
        if owner := reference():
            owner.assert_life()


def held_here(id: str) -> Held | None:
    """What an owner in this process holds, or None if it is not in this process."""
    owner = _claimants.get(id)
    return None if owner is None else owner.held


class Deaths:
    """Tells which owners have died."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._copies_seen_at: dict[str, float] = {}

    def is_dead(self, id: str) -> bool:
        """A dead owner's file is removed."""
        if id in _claimants:
            return False
        try:
            with open(self._layout.owners + id, "rb", buffering=0) as file:
                if not system.try_lock(file.fileno(), shared=True):
                    self._copies_seen_at.pop(id, None)
                    return False
                is_copy = file.read(32) not in (b"", b"%d" % os.fstat(file.fileno()).st_ino)
        except FileNotFoundError:
            return True
        except OSError:  # Another user's file, or a filesystem with no locks.
            return False
        if (
            is_copy
            and time.monotonic() < self._copies_seen_at.setdefault(id, time.monotonic()) + _COPY_SECONDS
        ):
            return False
        self._copies_seen_at.pop(id, None)
        with contextlib.suppress(OSError):  # Another user's directory.
            os.unlink(self._layout.owners + id)
        return True


def _forget_inherited() -> None:
    """A pool child must not keep its dead parent's lock alive."""
    for owner in list(_claimants.values()):
        owner.forget()


native.register_at_fork(after_in_child=_forget_inherited)
