"""What differs between Linux, macOS and Windows."""

import errno
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from kombu_hermes import native

P = ParamSpec("P")
T = TypeVar("T")

IS_WINDOWS = sys.platform == "win32"
#: By default, these systems take two names that differ in letter case for the same name.
IGNORES_CASE = sys.platform in ("win32", "darwin")
BINARY = getattr(os, "O_BINARY", 0)

#: How long a refusal may be a passing one. Windows refuses to rename or delete a file that somebody has open.
#: Elsewhere, a directory that another user has just made is closed until it gets its mode.
_PATIENCE_SECONDS = 5.0 if IS_WINDOWS else 0.05
#: Windows lets nobody read a locked byte, so the lock is on one that lies far past the end.
_LOCKED_BYTE = 2**30


def patiently(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call again for a short while if permission is refused. It never yields to another greenlet."""
    deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.001
    while True:
        try:
            return function(*args, **kwargs)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        native.original("time", "sleep")(pause)
        pause = min(pause * 2, 0.02)


def patient_on_windows(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that another process's open file can make fail. It costs other systems nothing."""
    return functools.wraps(function)(functools.partial(patiently, function)) if IS_WINDOWS else function


if sys.platform == "win32":
    import msvcrt

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """Take a lock that ends with its process, without waiting. Here every lock is exclusive."""
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as error:
            if error.errno not in (errno.EACCES, 0):  # Wine refuses a held lock without setting errno.
                raise
            return False
        finally:
            os.lseek(descriptor, 0, os.SEEK_SET)
        return True

    def unlock(descriptor: int) -> None:
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def open_for_lock(directory: str) -> int:
        """A directory cannot be opened here, so a file in it stands for it."""
        return os.open(directory + "/lock", os.O_RDONLY | os.O_CREAT)

    def flush_directory(path: str) -> None:
        """Windows has no call for this."""

else:
    try:
        import fcntl
    except ImportError:  # Then claims return by the visibility timeout alone, like PHP's.
        fcntl = None  # type: ignore[assignment]

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """Take a lock that ends with its process, without waiting."""
        if not fcntl:
            raise OSError(errno.ENOLCK, "This Python has no file locks")
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def open_for_lock(directory: str) -> int:
        return os.open(directory, os.O_RDONLY)

    def flush_directory(path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)


def flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # Its fsync leaves the data in the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def flush_filesystem(descriptor: int) -> None:
    """Linux's syncfs, which Python does not wrap. It reports write errors since the opening."""
    import ctypes

    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
