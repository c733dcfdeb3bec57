"""The file beside a failed message that says why it failed."""

import contextlib
import os
from collections import deque

from kombu_hermes.stores.filesystem import names
from kombu_hermes.stores.filesystem.layout import QueueDirectory
from kombu_hermes.stores.values import Failure

#: Moving a message to failed needs no free space, but its reason does. These reasons wait for some.
_unwritten: deque[tuple[QueueDirectory, str, Failure]] = deque(maxlen=10_000)


def write(directory: QueueDirectory, failed_path: str, failure: Failure) -> None:
    try:
        directory.write(failed_path + names.REASON_SUFFIX, failure.to_bytes())
    except OSError:
        _unwritten.append((directory, failed_path, failure))


def write_unwritten() -> None:
    """Try again for the messages that are still in failed."""
    with contextlib.suppress(IndexError):  # Another thread took the last one.
        for _ in range(len(_unwritten)):
            waiting = len(_unwritten)
            directory, path, failure = _unwritten.popleft()
            if os.path.lexists(path):
                write(directory, path, failure)
            if len(_unwritten) >= waiting:  # There is still no room.
                return
