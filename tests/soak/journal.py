"""One append-only file in which the Python workers say what they do. It is never on the disk that fills."""

import contextlib
import functools
import json
import os


def write(*event):
    # A SIGKILL can cut a write short, so each event starts a line of its own.
    os.write(_descriptor(), f"\n{json.dumps(event)}\n".encode())


@functools.cache
def _descriptor():
    return os.open(os.environ["SOAK_JOURNAL"], os.O_WRONLY | os.O_APPEND)


class Tail:
    """Follows a growing file, and skips the lines that are not JSON."""

    def __init__(self, path):
        self._path = path
        self._offset = 0

    def read(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        events = []
        for line in filter(None, whole.split(b"\n")):
            with contextlib.suppress(ValueError):
                events.append(json.loads(line))
        return events
