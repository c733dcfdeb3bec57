"""Looking at, and repairing, the files where they lie."""

import time
from collections.abc import Callable, Iterator

from kombu_hermes.stores.base import Browser
from kombu_hermes.stores.filesystem import claims, files, names
from kombu_hermes.stores.filesystem.layout import Layout
from kombu_hermes.stores.values import Claim, Counts, Failure, State, Stored


class FileBrowser(Browser):
    """A handle is the file's name."""

    def __init__(self, layout: Layout, size_limit: int, take: Callable[[str, str], Claim | None]) -> None:
        self._layout = layout
        self._size_limit = size_limit
        self._take = take

    def counts(self, queue: str) -> Counts:
        directory = self._layout.queue(queue)
        now, ready, delayed, oldest = time.time(), 0, 0, None
        with files.translated(f"count the queue {queue!r}"):
            for name in files.names_in(directory.new, names.SUFFIX):
                due = names.due_of(names.sort_key(name)[1])
                if due > now:
                    delayed += 1
                else:
                    ready += 1
                    if due and (oldest is None or due < oldest):
                        oldest = due
            in_flight = sum(1 for _ in files.names_in(directory.processing, names.SUFFIX))
            failed = sum(1 for _ in files.names_in(directory.failed, names.SUFFIX))
        return Counts(ready, delayed, in_flight, failed, oldest)

    def scan(self, queue: str, state: State) -> Iterator[Stored]:
        directory, now = self._directory(queue, state), time.time()
        with files.translated(f"read the queue {queue!r}"):
            for name in files.names_in(directory, names.SUFFIX):
                lane, key = names.sort_key(name.partition("~")[2] if state is State.IN_FLIGHT else name)
                due = names.due_of(key)
                if state is (State.READY if due > now else State.DELAYED):
                    continue
                try:
                    body, problem = files.read_message(directory + name, self._size_limit)
                except FileNotFoundError:
                    continue
                failure = _reason(directory + name) if state is State.FAILED else None
                yield Stored(queue, state, body, name, due or None, lane, failure, problem)

    def remove(self, stored: Stored) -> bool:
        with files.translated("remove a message"):
            return files.remove(self._path(stored)) and self._drop_notes(stored)

    def revive(self, stored: Stored) -> bool:
        directory = self._layout.queue(stored.queue)
        target = directory.new + names.message_name(time.time(), stored.lane)
        with files.translated("return a message"):
            return claims.move(self._path(stored), target, directory) and self._drop_notes(stored)

    def seize(self, stored: Stored) -> Claim | None:
        with files.translated("claim a message"):
            return self._take(stored.queue, stored.handle)

    def _drop_notes(self, stored: Stored) -> bool:
        if stored.state is not State.FAILED:
            files.remove(self._layout.queue(stored.queue).returns + stored.handle)
        elif stored.failure:
            files.remove(self._path(stored) + names.REASON_SUFFIX)
        return True

    def _path(self, stored: Stored) -> str:
        return f"{self._directory(stored.queue, stored.state)}{stored.handle}"

    def _directory(self, queue: str, state: State) -> str:
        directory = self._layout.queue(queue)
        return {State.IN_FLIGHT: directory.processing, State.FAILED: directory.failed}.get(
            state, directory.new
        )


def _reason(path: str) -> Failure | None:
    try:
        return Failure.from_bytes(files.read_if_present(path + names.REASON_SUFFIX) or b"")
    except OSError:  # Another user's file, or no room in the name for a suffix.
        return None
