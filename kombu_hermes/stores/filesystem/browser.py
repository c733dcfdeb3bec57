"""Looking at, and repairing, the files where they lie."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator

from kombu_hermes.stores.base import Browser
from kombu_hermes.stores.filesystem import claims, files, line_tree, names, system
from kombu_hermes.stores.filesystem.layout import Layout
from kombu_hermes.stores.values import Claim, Counts, Failure, State, Stored

_SLICE = 20_000
#: Sorts after the key of a message with no time in its name, and before every other.
_UNDATED = names.due_text(0) + "~"


class FileBrowser(Browser):
    """A handle is the file's path, from the directory of its state."""

    def __init__(self, layout: Layout, size_limit: int, take: Callable[[str, str], Claim | None]) -> None:
        self._layout = layout
        self._size_limit = size_limit
        self._take = take

    def counts(self, queue: str) -> Counts:
        directory = self._layout.queue(queue)
        now, ready, delayed, oldest = names.due_text(time.time()) + "~", 0, 0, "~"
        with files.translated(f"count the queue {queue!r}"):
            for some in files.slices_of(directory.new, _SLICE):
                keys = list(filter(names.is_unique, some))
                if len(keys) < len(some):
                    odd = itertools.filterfalse(names.is_unique, some)
                    keys += [names.sort_key(name)[1] for name in odd if name.endswith(names.SUFFIX)]
                due = list(filter(now.__gt__, keys))
                ready, delayed = ready + len(due), delayed + len(keys) - len(due)
                oldest = min(oldest, min(filter(_UNDATED.__lt__, due), default=oldest))
            in_flight, failed = _count(directory.processing), _count(directory.failed)
            blocked = sum(1 for _ in line_tree.paths_in(directory.blocked))
        return Counts(
            ready, delayed, in_flight, failed, None if oldest == "~" else names.due_of(oldest), blocked
        )

    def scan(self, queue: str, state: State) -> Iterator[Stored]:
        with files.translated(f"read the queue {queue!r}"):
            yield from self._read(queue, state, self._handles(queue, state))

    def scan_waiting(self, queue: str) -> Iterator[Stored]:
        """This is most of a long search, so the usual name takes a short way."""
        new, now, limit = self._layout.queue(queue).new, time.time(), self._size_limit
        ready, delayed = State.READY, State.DELAYED
        with files.translated(f"read the queue {queue!r}"):
            for name in _in_disk_order(new):
                lane, key = (0, name) if names.is_plain(name) else names.sort_key(name)
                due = names.due_of(key)
                try:
                    body, problem = files.read_message(new + name, limit)
                except FileNotFoundError:
                    continue
                yield Stored(
                    queue, delayed if due > now else ready, body, name, due or None, lane, None, problem
                )

    def scan_unseen(self, queue: str, seen: set[int]) -> Iterator[Stored]:
        new, waiting = self._layout.queue(queue).new, set()
        with files.translated(f"read the queue {queue!r}"):
            for name in files.names_in(new, names.SUFFIX):
                if (mark := hash(name)) not in seen and not names.is_unique(name):
                    mark = _mark_by_hand(new + name)
                waiting.add(mark)
                if mark not in seen:
                    for stored in self._read(queue, State.READY, [name]):
                        seen.add(mark)
                        yield stored
        seen &= waiting

    def _handles(self, queue: str, state: State) -> Iterator[str]:
        directory = self._directory(queue, state)
        if state is State.BLOCKED:
            return (path.removeprefix(directory) for path in line_tree.paths_in(directory))
        return _in_disk_order(directory)

    def _read(self, queue: str, state: State, handles: Iterable[str]) -> Iterator[Stored]:
        directory, now = self._directory(queue, state), time.time()
        is_labelled, is_failed = state in (State.IN_FLIGHT, State.BLOCKED), state is State.FAILED
        must_be_due = {State.READY: True, State.DELAYED: False}.get(state)
        for handle in handles:
            lane, key = names.sort_key(handle.partition("~")[2] if is_labelled else handle)
            due = names.due_of(key)
            if must_be_due is (due > now):
                continue
            try:
                body, problem = files.read_message(directory + handle, self._size_limit)
            except FileNotFoundError:
                continue
            failure = _reason(directory + handle) if is_failed else None
            yield Stored(queue, state, body, handle, due or None, lane, failure, problem)

    def purge(self, queue: str) -> int:
        """The blocked go first, since one may become ready meanwhile."""
        new = self._layout.queue(queue).new
        with files.translated(f"purge the queue {queue!r}"):
            blocked = (
                Stored(queue, State.BLOCKED, b"", each) for each in self._handles(queue, State.BLOCKED)
            )
            count = sum(map(self.remove, blocked))
            return count + sum(files.remove(new + name) for name in files.names_in(new, names.SUFFIX))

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
        directory = self._layout.queue(stored.queue)
        if stored.state is State.BLOCKED:
            files.remove(directory.returns + stored.handle.partition("~")[2])
            line_tree.prune(self._path(stored), directory.blocked)
        elif stored.state is not State.FAILED:
            files.remove(directory.returns + stored.handle)
        elif stored.failure:
            files.remove(self._path(stored) + names.REASON_SUFFIX)
        return True

    def _path(self, stored: Stored) -> str:
        return f"{self._directory(stored.queue, stored.state)}{stored.handle}"

    def _directory(self, queue: str, state: State) -> str:
        directory = self._layout.queue(queue)
        return {
            State.IN_FLIGHT: directory.processing,
            State.FAILED: directory.failed,
            State.BLOCKED: directory.blocked,
        }.get(state, directory.new)


def _count(directory: str) -> int:
    return sum("/".join([*some, ""]).count(names.SUFFIX + "/") for some in files.slices_of(directory, _SLICE))


def _in_disk_order(directory: str) -> Iterator[str]:
    """A listing's order is random, and so makes a cold disk seek for each file. Inode order does not.

    The slices grow, so that the first messages come at once.
    """
    entries, size = files.entries_in(directory), 100
    while some := list(itertools.islice(entries, size)):
        if not system.IS_WINDOWS:  # On Windows, each inode number costs a system call.
            some.sort(key=os.DirEntry.inode)
        yield from [name for entry in some if (name := entry.name).endswith(names.SUFFIX)]
        size = min(size * 4, 5 * _SLICE)


def _mark_by_hand(path: str) -> int:
    """A hand-made name such as job.json may be used again, so the time of writing is part of its mark."""
    try:
        return hash((path, os.lstat(path).st_mtime_ns))
    except FileNotFoundError:
        return 0


def _reason(path: str) -> Failure | None:
    try:
        return Failure.from_bytes(files.read_if_present(path + names.REASON_SUFFIX) or b"")
    except OSError:  # Another user's file, or no room in the name for a suffix.
        return None
