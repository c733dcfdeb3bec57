"""Who holds a claim, and whether they live: each claimant keeps a lock that the kernel drops at its death."""

import contextlib
import itertools
import logging
import os
import weakref

from kombu_hermes import native
from kombu_hermes.stores.filesystem import files, names
from kombu_hermes.stores.filesystem.layout import Layout

try:
    import fcntl
except ImportError:  # Then claims return by the visibility timeout alone, like PHP's.
    fcntl = None  # type: ignore[assignment]

logger = logging.getLogger("kombu_hermes")

_claimants: "weakref.WeakValueDictionary[str, Owner]" = weakref.WeakValueDictionary()


class Owner:
    """Takes its lock with its first claim."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._numbers = itertools.count()
        self._descriptor: int | None = None
        self._id = ""
        self._has_claimed = False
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
        """Make the lock file if it is missing. An error must not stop the claims that empty a full disk."""
        with self._lock:
            if fcntl and self._id in _claimants and not os.path.exists(self._layout.owners + self._id):
                try:
                    self._make_lock_file()
                except OSError as error:
                    return error
        return None

    def _make_lock_file(self) -> None:
        """It is locked before it gets its name, so it never looks like a dead owner's."""
        self._unlock()
        for directory in (self._layout.owners, self._layout.tmp):
            self._layout.writer.make_directory(directory)
        temporary = self._layout.tmp + names.token()
        descriptor = self._layout.writer.create(temporary)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.rename(temporary, self._layout.owners + self._id)
        except OSError:
            os.close(descriptor)
            files.remove(temporary)
            raise
        self._descriptor = descriptor

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                with contextlib.suppress(OSError):
                    os.unlink(self._layout.owners + self._id)
            self.forget()

    def forget(self) -> None:
        """Become a new owner, which holds nothing."""
        _claimants.pop(self._id, None)
        self._unlock()
        self._id = names.token()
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


def is_dead(layout: Layout, id: str) -> bool:
    """A dead owner's file is removed."""
    if not fcntl or id in _claimants:
        return False
    try:
        with open(layout.owners + id, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return True
    except (BlockingIOError, PermissionError):
        return False
    with contextlib.suppress(OSError):  # Another user's directory.
        os.unlink(layout.owners + id)
    return True


def _forget_inherited() -> None:
    """A pool child must not keep its dead parent's lock alive."""
    for owner in list(_claimants.values()):
        owner.forget()


if fcntl:
    os.register_at_fork(after_in_child=_forget_inherited)
