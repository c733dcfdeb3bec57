"""Where everything lies.

<root>/<queue>/tmp, new, processing, failed   Hermes's own
<root>/<queue>/failed/<name>.reason           why a message failed
<root>/<queue>/.returns/<name>                it was delivered before, and crashed this often
<root>/<queue>/.blocked/<line>/               messages that wait for a slot: see line_tree.py
<root>/.kombu/queues/<digest>/                a queue whose name Hermes would refuse
<root>/.kombu/transient/<digest>/             a control, event or reply queue
<root>/.kombu/records/<digest>/<digest>       one record of one table
<root>/.kombu/owners/<id>                     locked for as long as that claimant lives
<root>/.kombu/locks/<digit>/                  locked while a record is compared and changed
<root>/.kombu/tmp/                            records being written, queues being deleted
"""

import contextlib
import functools
import json
import os

from kombu_hermes.stores.filesystem import files, names, system
from kombu_hermes.stores.filesystem.options import FilesystemOptions
from kombu_hermes.stores.filesystem.writer import Writer
from kombu_hermes.stores.values import TRANSIENT_PREFIX

SHUTDOWN_FILE = "shutdown"


class QueueDirectory:
    """The directories of one queue. Each path ends with a slash."""

    def __init__(self, path: str, writer: Writer, label: str | None = None) -> None:
        self.path = path
        self.writer = writer
        self.tmp, self.new = path + "tmp/", path + "new/"
        self.processing, self.failed = path + "processing/", path + "failed/"
        self.returns, self.blocked = path + ".returns/", path + ".blocked/"
        self._label = label

    def make(self) -> None:
        for path in (self.tmp, self.processing, self.failed):
            self.writer.make_directory(path)
        if self._label is not None and not os.path.exists(self.path + "name"):
            self.write(self.path + "name", json.dumps(self._label).encode())
        self.writer.make_directory(self.new)  # Last, since it marks the queue as existing.

    def write(self, path: str, data: bytes) -> None:
        self.writer.write(self.tmp + names.token(), path, data)

    def place(self, temporary: str, path: str) -> None:
        """Rename a file that ``write`` left in tmp/."""
        self.writer.make_directory(os.path.dirname(path))
        self.writer.rename(temporary, path)

    def note_returns(self, name: str, crashes: int) -> None:
        self.write(self.returns + name, b"%d" % crashes)

    def forget_returns(self, name: str) -> None:
        """Remove what a returned message left, also the reason from a move to failed that was cut short."""
        with contextlib.suppress(OSError):
            if not os.path.lexists(self.failed + name):
                os.unlink(self.failed + name + names.REASON_SUFFIX)
        files.remove(self.returns + name)


class Layout:
    """The paths under one root."""

    def __init__(self, root: str, options: FilesystemOptions) -> None:
        self.root = root.rstrip("/") + "/"
        self.writer = Writer(self.root, options)
        self._transient_writer = Writer(self.root, options, durable=False)
        self.tmp, self.records = self.root + ".kombu/tmp/", self.root + ".kombu/records/"
        self.owners = self.root + ".kombu/owners/"
        self.locks = self.root + ".kombu/locks/"
        self.transient = self.root + ".kombu/transient/"
        self._renamed = self.root + ".kombu/queues/"
        self._options = options
        self.queue = functools.lru_cache(maxsize=4096)(self._locate)
        for queue in options.shared_queues():
            options.check_php_queue(queue, "the option 'priorities'")

    def _locate(self, queue: str) -> QueueDirectory:
        if queue.startswith(TRANSIENT_PREFIX):
            return QueueDirectory(f"{self.transient}{names.digest(queue)}/", self._transient_writer)
        if self._options.priority_of(queue) is not None or self._can_name_a_directory(queue):
            return QueueDirectory(f"{self.root}{queue}/", self.writer)
        return QueueDirectory(f"{self._renamed}{names.digest(queue)}/", self.writer, queue)

    def _can_name_a_directory(self, queue: str) -> bool:
        if not names.is_hermes_queue(queue) or queue == SHUTDOWN_FILE:
            return False
        if system.IS_WINDOWS and not names.suits_windows(queue):
            return False
        if system.IGNORES_CASE and queue != queue.lower():
            # "Mail" must not share a directory with "mail". One that PHP or an older release made is kept.
            with contextlib.suppress(OSError):
                return queue in files.listing(self.root)
            return False
        return True

    def queues(self) -> list[str]:
        found = [
            name
            for name in files.names_in(self.root)
            if names.is_hermes_queue(name) and os.path.isdir(f"{self.root}{name}/new")
        ]
        for name in files.names_in(self._renamed):
            if label := files.read_if_present(f"{self._renamed}{name}/name"):
                found.append(json.loads(label))
        return sorted(found)
