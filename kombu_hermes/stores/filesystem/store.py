"""The Store over a Hermes directory."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kombu_hermes.errors import StoreError
from kombu_hermes.options import Options
from kombu_hermes.stores.base import ShutdownSignal, Store
from kombu_hermes.stores.checks import Checks
from kombu_hermes.stores.filesystem import files, names, producer, reasons
from kombu_hermes.stores.filesystem.browser import FileBrowser
from kombu_hermes.stores.filesystem.claimer import Claimer
from kombu_hermes.stores.filesystem.layout import SHUTDOWN_FILE, Layout
from kombu_hermes.stores.filesystem.lines import FileLines
from kombu_hermes.stores.filesystem.options import FilesystemOptions, root_of
from kombu_hermes.stores.filesystem.owners import Owner
from kombu_hermes.stores.filesystem.records import FileRecords
from kombu_hermes.stores.filesystem.recovery import Recovery
from kombu_hermes.stores.filesystem.watcher import Watcher
from kombu_hermes.stores.shutdown import FileSignal
from kombu_hermes.stores.values import Capabilities, Claim, Copy, Counts, Failure, Item


class FilesystemStore(Store):
    """Queues in a directory. Each change to a message is one rename or one unlink."""

    options_class = FilesystemOptions
    capabilities = Capabilities(is_made_on_use=True, php_reads_any_queue=True)
    batch_size = 1  # A batch would save nothing, and would let a low priority overtake.

    def __init__(self, url: str, options: Options) -> None:
        assert isinstance(options, FilesystemOptions)
        self._options = options
        self.layout = Layout(root_of(url, options.working_directory), options)
        self._watcher = Watcher(self.layout, options.polling_interval)
        self._owner = Owner(self.layout)
        self._recovery = Recovery(self.layout, options, self._owner)
        self._claimer = Claimer(self.layout, self._watcher, self._owner, options.max_message_bytes)
        self._browser = FileBrowser(self.layout, options.max_message_bytes, self._claimer.take)

    @property
    def records(self) -> FileRecords:
        return FileRecords(self.layout)

    @property
    def browser(self) -> FileBrowser:
        return self._browser

    @property
    def lines(self) -> FileLines:
        return FileLines(self.layout)

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        self.connect()
        return FileSignal(os.path.join(self.layout.root, name or SHUTDOWN_FILE), self._options.file_mode)

    def connect(self) -> None:
        with files.translated("open the Hermes directory"):
            self.layout.writer.make_directory(self.layout.root)

    def probe(self) -> None:
        with files.translated("open the Hermes directory"):
            if not (root := Path(self.layout.root)).exists():
                raise StoreError(f"{root} does not exist. Either nothing was sent yet, or the URL is wrong.")
            if not root.is_dir():
                raise StoreError(f"{root} is not a directory.")

    def checks(self, users: Sequence[str]) -> Checks:
        from kombu_hermes.stores.filesystem.checks import machine  # Only the doctor needs these.

        return machine.checks(Path(self.layout.root), self._options, users)

    def is_same_as(self, other: Store) -> bool:
        with files.translated("compare two directories"), contextlib.suppress(FileNotFoundError):
            return isinstance(other, FilesystemStore) and os.path.samefile(
                self.layout.root, other.layout.root
            )
        return False

    def close(self) -> None:
        self._watcher.close()
        self._owner.close()

    def declare(self, queue: str) -> None:
        with files.translated(f"make the queue {queue!r}"):
            self.layout.queue(queue).make()

    def exists(self, queue: str) -> bool:
        return os.path.isdir(self.layout.queue(queue).new)

    def queues(self) -> list[str]:
        with files.translated("list the queues"):
            return self.layout.queues()

    def counts(self, queue: str) -> Counts:
        return self._browser.counts(queue)

    def purge(self, queue: str) -> int:
        return self._browser.purge(queue)

    def delete(self, queue: str) -> None:
        """One rename takes the queue away whole. After a crash its files are collected as stale."""
        rubbish = self.layout.tmp + names.token()
        with files.translated(f"delete the queue {queue!r}"), contextlib.suppress(FileNotFoundError):
            self.layout.writer.make_directory(self.layout.tmp)
            files.rename(self.layout.queue(queue).path.rstrip("/"), rubbish)
            files.remove(rubbish)

    def put(self, queue: str, item: Item) -> None:
        producer.put(self.layout, queue, item)

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        """Without ``fsync`` there is nothing to share: each message needs its own four system calls."""
        if self._options.fsync:
            producer.DurableBatch(self.layout, entries).store(on_stored)
        else:
            super().put_many(entries, on_stored)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        directory = self.layout.queue(queue)
        path = directory.failed + producer.name_for(item)
        with files.translated(f"write to the failed messages of {queue!r}"):
            directory.make()
            directory.write(path, item.body)
            reasons.write(directory, path, failure)

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        return self._claimer.claim(queues, limit, fresh)

    def ack(self, claim: Claim) -> None:
        try:
            claim.handle.ack()
        except OSError as error:
            raise files.store_error("delete a finished message", error) from error

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        with files.translated("return a message"):
            claim.handle.release(crashed=crashed)

    def fail(self, claim: Claim, failure: Failure) -> None:
        with files.translated("move a message to failed"):
            claim.handle.fail(failure)

    def forward(self, claim: Claim, queue: str) -> None:
        with files.translated(f"move a message to the queue {queue!r}"):
            claim.handle.forward(self.layout.queue(queue))

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        """The copies are written in tmp/, and go into place only if the claim can then be renewed."""
        directory = self.layout.queue(claim.queue)
        named = {producer.name_for(each.item): each for each in copies}
        with files.translated(f"write to the queue {claim.queue!r}"), contextlib.ExitStack() as leftovers:
            for name, each in named.items():
                directory.write(directory.tmp + name, each.item.body)
                leftovers.callback(files.remove, directory.tmp + name)
            if not claim.handle.renew() or claim.handle.is_settled:
                return
            for name, each in named.items():
                if each.failure:
                    directory.place(directory.tmp + name, directory.failed + name)
                    reasons.write(directory, directory.failed + name, each.failure)
                else:
                    if each.crashes:
                        directory.note_returns(name, each.crashes)
                    directory.place(directory.tmp + name, directory.new + name)
            claim.handle.ack()

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        with files.translated("renew a claim"):
            return [claim for claim in claims if not claim.handle.renew()]

    def maintain(self, queues: Sequence[str]) -> None:
        with files.translated("recover abandoned messages"):
            self._recovery.run(queues)

    def watch(self, queue: str) -> None:
        with files.translated(f"watch the queue {queue!r}"):
            self._watcher.watch(queue)

    def unwatch(self, queue: str) -> None:
        self._watcher.unwatch(queue)

    def fileno(self) -> int | None:
        return self._watcher.fileno()

    def refresh(self) -> None:
        try:
            self._watcher.refresh()
        except OSError as error:
            raise files.store_error("watch the queues", error) from error

    def empty_until(self) -> Mapping[str, float]:
        return self._watcher.empty_until

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return self._watcher.idle_seconds(queues)
