"""Publishing: a message is written in tmp/, and then renamed. A crash leaves at most files in tmp/."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence

from kombu_hermes.stores.filesystem import files, names, system
from kombu_hermes.stores.filesystem.layout import Layout, QueueDirectory
from kombu_hermes.stores.values import Item

#: From this many messages on, one flush of the whole filesystem is cheaper than one for each file.
_MANY = 16


def name_for(item: Item) -> str:
    return names.message_name(item.created if item.execute_at is None else item.execute_at, item.lane)


def put(layout: Layout, queue: str, item: Item) -> None:
    directory, name = layout.queue(queue), name_for(item)
    try:
        try:
            directory.writer.write_once(directory.tmp + name, directory.new + name, item.body)
        except (FileNotFoundError, PermissionError):
            with contextlib.suppress(FileNotFoundError):
                directory.make()
            directory.write(directory.new + name, item.body)
    except OSError as error:
        raise files.store_error(f"write to the queue {queue!r}", error) from error


class DurableBatch:
    """Messages that share their flushes. No name appears in new/ before its body is on the disk."""

    def __init__(self, layout: Layout, entries: Sequence[tuple[str, Item]]) -> None:
        self._entries = [(layout.queue(queue), name_for(item), item.body) for queue, item in entries]
        self._flushes_each = sys.platform != "linux" or len(entries) < _MANY
        self._written = self._placed = 0

    def store(self, on_stored: Callable[[int], None]) -> None:
        """After an error, such as a full disk, the messages before it are still stored."""
        with files.translated("write a batch of messages"), contextlib.ExitStack() as stack:
            stack.callback(self._remove_unplaced)
            filesystems: dict[int, int] = {}
            for directory in {directory for directory, _, _ in self._entries}:
                directory.make()
                if not self._flushes_each:
                    stack.callback(os.close, descriptor := os.open(directory.tmp, os.O_RDONLY))
                    filesystems[os.fstat(descriptor).st_dev] = descriptor
            try:
                self._write()
            finally:
                for descriptor in filesystems.values():
                    system.flush_filesystem(descriptor)
                self._place(on_stored)

    def _write(self) -> None:
        for directory, name, body in self._entries:
            directory.writer.write_new(directory.tmp + name, body, self._flushes_each)
            self._written += 1

    def _place(self, on_stored: Callable[[int], None]) -> None:
        changed: set[QueueDirectory] = set()
        try:
            for directory, name, _ in self._entries[: self._written]:
                files.rename(directory.tmp + name, directory.new + name)
                changed.add(directory)
                self._placed += 1
        finally:
            for directory in changed:
                directory.writer.flush_directory(directory.new)
            for index in range(self._placed):
                on_stored(index)

    def _remove_unplaced(self) -> None:
        for directory, name, _ in self._entries[self._placed : self._written + 1]:
            with contextlib.suppress(OSError):
                os.unlink(directory.tmp + name)
