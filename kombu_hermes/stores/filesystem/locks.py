"""Short locks between processes, which the kernel drops if their holder dies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from kombu_hermes.stores.filesystem.layout import Layout

_PAUSE_SECONDS = 0.001


@contextlib.contextmanager
def locked(layout: Layout, name: str) -> Iterator[None]:
    """Never blocks in the kernel, since the holder may be another greenlet of this thread."""
    path = layout.locks + name
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        layout.writer.make_directory(path)
        descriptor = os.open(path, os.O_RDONLY)
    try:
        while not _try_lock(descriptor):
            time.sleep(_PAUSE_SECONDS)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child that was forked meanwhile shares the descriptor.
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
