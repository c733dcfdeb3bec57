"""Frees the messages that wait only because their sender's clock was ahead.

A message with no delay is named by the time at which it was made. Once the clock has been put back, that
name looks like a delay, and only the body can tell that none was meant. So it is with one that was replayed,
or that waits for its turn of a rate, but those are freed only if the step itself is known.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from kombu_hermes.errors import SerializeError
from kombu_hermes.stores.filesystem import claims, files, names
from kombu_hermes.stores.filesystem.changes import Changes
from kombu_hermes.stores.filesystem.layout import QueueDirectory
from kombu_hermes.stores.filesystem.options import FilesystemOptions

#: Clocks that differ by less than this count as the same.
_SLACK_SECONDS = 2.0
#: Searches take at most a hundredth of the time.
_REST = 100
_MOST_AT_ONCE = 10_000


class MisdatedSearch:
    """Reads each message of one queue that is not yet due, once, and again after a step of the clock."""

    def __init__(self, queue: str, directory: QueueDirectory, options: FilesystemOptions) -> None:
        self._queue = queue
        self._directory = directory
        self._options = options
        self._changes = Changes(directory.new)
        self._steps: Iterator[None] | None = None
        self._start_at = 0.0
        self._read_until = 0.0  # Files that came before this time have been read.
        self._clock_offset = time.time() - time.monotonic()

    def advance(self, until: float) -> None:
        """Search until this monotonic time, if a search is due or under way."""
        started = time.monotonic()
        if abs(step := time.time() - started - self._clock_offset) > _SLACK_SECONDS:
            self._clock_offset += step
            self._steps, self._start_at, self._read_until = self._search(step < 0), started, 0.0
        if self._steps is None:
            if started < self._start_at or not self._changes.may_have_changed():
                return
            self._steps, self._start_at = self._search(False), started
        for _ in self._steps:
            if time.monotonic() > until:
                break
        else:
            self._steps = None
        self._start_at += _REST * (time.monotonic() - started)

    def _search(self, was_put_back: bool) -> Iterator[None]:
        self._changes.note()
        started, found = time.time(), []
        soon = names.due_text(started + _SLACK_SECONDS)
        for some in files.slices_of(self._directory.new, 1000):
            for name in filter(names.is_unique, filter(soon.__lt__, some)):
                if self._is_misdated(name, was_put_back):
                    found.append(name)
                if len(found) >= _MOST_AT_ONCE:
                    yield from self._free(found)
                    found = []
                yield
            yield
        yield from self._free(found)
        self._read_until = started - _SLACK_SECONDS

    def _is_misdated(self, name: str, was_put_back: bool) -> bool:
        path, now = self._directory.new + name, time.time()
        with contextlib.suppress(OSError, SerializeError):
            if (named_at := os.lstat(path).st_ctime) >= self._read_until:
                body, _ = files.read_message(path, self._options.max_message_bytes)
                message = self._options.format_for(self._queue).decode(body, self._queue).message
                # An app's own serializer may leave a real delay out of the body.
                if (was_put_back or named_at > now + _SLACK_SECONDS) and self._options.serializer is None:
                    return message.execute_at is None or message.execute_at <= now
                return message.execute_at is None and abs(message.created - names.due_of(name)) < 0.001
        return False

    def _free(self, found: list[str]) -> Iterator[None]:
        """Each gets a name that is due now, which PHP reads too. They keep their order."""
        now, new = time.time(), self._directory.new
        for name in sorted(found):
            with contextlib.suppress(OSError):  # One file that may not be moved must not hold up the rest.
                lane, _ = names.sort_key(name)
                claims.move(new + name, new + names.message_name(now, lane), self._directory)
            yield
