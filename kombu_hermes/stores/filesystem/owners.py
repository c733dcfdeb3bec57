"""Who holds a claim, and whether they live: each claimant keeps a lock that the kernel drops at its death."""

import contextlib
import itertools
import os
import weakref

from kombu_hermes import native
from kombu_hermes.stores.filesystem import files, names
from kombu_hermes.stores.filesystem.layout import Layout

try:
    import fcntl
except ImportError:  # Then claims return by the visibility timeout alone, like PHP's.
    fcntl = None  # type: ignore[assignment]

_ours: "weakref.WeakValueDictionary[str, Owner]" = weakref.WeakValueDictionary()


class Owner:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._id = names.token()
        self._path = layout.owners + self._id
        self._numbers = itertools.count()
        self._lock = native.lock()
        self._descriptor: int | None = None
        self.is_open = True
        if fcntl:
            self.assert_life()
        _ours[self._id] = self

    def next_label(self) -> str:
        """What stands between the time and the name in a claim. No two claims share one."""
        return f"{'py' if fcntl else 'nolock'}{self._id}.{next(self._numbers)}"

    def assert_life(self) -> None:
        """Make the lock file, again if somebody deleted it. It never shows unlocked."""
        with self._lock:
            if not self.is_open or os.path.exists(self._path):
                return
            for directory in (self._layout.owners, self._layout.tmp):
                self._layout.writer.make_directory(directory)
            temporary = self._layout.tmp + names.token()
            descriptor = self._layout.writer.create(temporary)
            self._drop()
            self._descriptor = descriptor
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.rename(temporary, self._path)

    def close(self) -> None:
        if self.is_open:
            with self._lock, contextlib.suppress(OSError):
                self.forget()
                os.unlink(self._path)

    def forget(self) -> None:
        self.is_open = False
        _ours.pop(self._id, None)
        self._drop()

    def _drop(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    __del__ = _drop


def assert_lives() -> None:
    """For every owner in this process."""
    for reference in _ours.valuerefs() if fcntl else ():
        if owner := reference():
            owner.assert_life()


def is_dead(layout: Layout, id: str) -> bool:
    """A dead owner's file is removed."""
    if not fcntl or id in _ours:
        return False
    try:
        with open(layout.owners + id, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return True
    except (BlockingIOError, PermissionError):
        return False
    files.remove(layout.owners + id)
    return True


def _forget_inherited() -> None:
    """A pool child must not keep its dead parent's lock alive."""
    for owner in list(_ours.values()):
        owner.forget()


if fcntl:
    os.register_at_fork(after_in_child=_forget_inherited)
