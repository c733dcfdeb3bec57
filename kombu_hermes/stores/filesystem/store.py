"""The Store over a Hermes directory."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from kombu_hermes.errors import StoreError
from kombu_hermes.options import Options
from kombu_hermes.stores.base import ShutdownSignal, Store
from kombu_hermes.stores.checks import Checks
from kombu_hermes.stores.filesystem import files, names, reasons
from kombu_hermes.stores.filesystem.browser import FileBrowser
from kombu_hermes.stores.filesystem.claims import ClaimedFile
from kombu_hermes.stores.filesystem.index import Index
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
        self.layout = Layout(root_of(url), options)
        self._watcher = Watcher(self.layout, options.polling_interval)
        self._owner = Owner(self.layout)
        self._recovery = Recovery(self.layout, options.visibility_timeout, self._owner)
        self._browser = FileBrowser(self.layout, options.max_message_bytes, self._take)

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
            os.rename(self.layout.queue(queue).path.rstrip("/"), rubbish)
            files.remove(rubbish)

    def put(self, queue: str, item: Item) -> None:
        """Written in tmp/, then renamed. A crash leaves at most a file in tmp/, which is collected."""
        directory = self.layout.queue(queue)
        name = _name_for(item)
        try:
            try:
                directory.writer.write_once(directory.tmp + name, directory.new + name, item.body)
            except FileNotFoundError:
                with contextlib.suppress(FileNotFoundError):
                    directory.make()
                directory.write(directory.new + name, item.body)
        except OSError as error:
            raise files.store_error(f"write to the queue {queue!r}", error) from error

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        directory = self.layout.queue(queue)
        path = directory.failed + _name_for(item)
        with files.translated(f"write to the failed messages of {queue!r}"):
            directory.make()
            directory.write(path, item.body)
            reasons.write(directory, path, failure)

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        claims: list[Claim] = []
        for queue in queues:
            try:
                may_go_on = self._fill(claims, queue, limit, fresh)
            except OSError as error:
                if claims:
                    break
                raise files.store_error(f"take from the queue {queue!r}", error) from error
            if not may_go_on:
                break
        return claims

    def _fill(self, claims: list[Claim], queue: str, limit: int, fresh: bool) -> bool:
        """Claim from this queue. Return False if the batch is full, or its directory is still being listed.

        The rest of that listing may hold messages that must run before a lower queue's.
        """
        while True:
            index = self._watcher.index(queue, fresh=fresh)
            had_names = fresh and index.next_due() <= time.time()
            while claim := self._take_next(queue, index):
                claims.append(claim)
                if len(claims) >= limit:
                    return False
            # Names from memory may all have been taken by others, while new ones came.
            if not (had_names or (fresh and index.is_blind)):
                return not index.is_blind

    def _take_next(self, queue: str, index: Index) -> Claim | None:
        now, new = time.time(), None
        while name := index.pop(now):
            # After one lost race, more are likely. Asking costs less than a rename, and takes no lock.
            if new and not os.access(new + name, os.F_OK):
                continue
            try:
                claim = self._take(queue, name)
            except OSError:
                index.add(name)
                raise
            if claim:
                self._watcher.busy_at = time.monotonic()
                return claim
            new = self.layout.queue(queue).new
        return None

    def _take(self, queue: str, name: str) -> Claim | None:
        directory = self.layout.queue(queue)
        held = ClaimedFile.take(directory, directory.new + name, name, self._owner.next_label())
        if held is None:
            return None
        try:
            body, problem = files.read_message(held.path, self._options.max_message_bytes)
        except FileNotFoundError:
            return None
        except OSError:
            held.release(crashed=False)
            raise
        return Claim(queue, body, held, held.crashes or 0, held.crashes is not None, problem)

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
        named = {_name_for(each.item): each for each in copies}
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

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return self._watcher.idle_seconds(queues)


def _name_for(item: Item) -> str:
    return names.message_name(item.created if item.execute_at is None else item.execute_at, item.lane)
