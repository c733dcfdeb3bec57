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

_turn = native.lock()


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


def in_turn_on_windows(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate functions of which a process may run only one at a time on Windows.

    A thread that keeps reading a file yields the GIL just as it opens it, so another could never replace it.
    """

    @functools.wraps(function)
    def in_turn(*args: P.args, **kwargs: P.kwargs) -> T:
        with _turn:
            return function(*args, **kwargs)

    return in_turn if IS_WINDOWS else function


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    # msvcrt.locking has no shared locks, and under Wine it does not say why it failed.
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _FAIL_IMMEDIATELY, _EXCLUSIVE, _ERROR_LOCK_VIOLATION = 1, 2, 33

    class _Overlapped(ctypes.Structure):
        """Windows's OVERLAPPED, which its calls for file locks need."""

        _fields_ = (
            ("internal", ctypes.c_void_p * 2),
            ("offset", ctypes.c_uint64),
            ("event", wintypes.HANDLE),
        )

    def _on_locked_byte(function: Callable[..., int], descriptor: int, *flags: int) -> int:
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
        return function(handle, *flags, 0, 1, 0, ctypes.byref(_Overlapped(offset=_LOCKED_BYTE)))

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """Take a lock that ends with its process, without waiting."""
        if _on_locked_byte(_kernel.LockFileEx, descriptor, _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE)):
            return True
        if (code := ctypes.get_last_error()) != _ERROR_LOCK_VIOLATION:
            raise ctypes.WinError(code)
        return False

    def unlock(descriptor: int) -> None:
        if not _on_locked_byte(_kernel.UnlockFileEx, descriptor):
            raise ctypes.WinError(ctypes.get_last_error())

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
