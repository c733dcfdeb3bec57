"""Locks between processes, which the kernel drops if their holder dies."""

import contextlib
import math
import os
import time
from collections.abc import Iterator

from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.filesystem import system
from kombu_hermes.stores.filesystem.writer import Writer

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.00005, 0.002
#: A record is changed in a moment, so a process that holds its lock for this long is stopped or stuck.
_STUCK_SECONDS = 10.0


@contextlib.contextmanager
def locked(descriptor: int, seconds: float = math.inf) -> Iterator[None]:
    """Lock a descriptor, and close it afterwards.

    It never blocks in the kernel, since the holder may be another greenlet of this thread.
    """
    deadline, pause = time.monotonic() + seconds, _SHORTEST_PAUSE
    try:
        while not system.try_lock(descriptor):
            if time.monotonic() > deadline:
                raise StoreUnavailable(f"Another process has held a lock in the directory for {seconds:g} s")
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        try:
            yield
        finally:
            system.unlock(descriptor)  # A child that was forked meanwhile shares the descriptor.
    finally:
        os.close(descriptor)


def locked_briefly(writer: Writer, directory: str) -> contextlib.AbstractContextManager[None]:
    """Lock a directory that is there for that alone."""
    try:
        descriptor = system.patiently(system.open_for_lock, directory)
    except FileNotFoundError:
        writer.make_directory(directory)
        descriptor = system.patiently(system.open_for_lock, directory)
    return locked(descriptor, _STUCK_SECONDS)
