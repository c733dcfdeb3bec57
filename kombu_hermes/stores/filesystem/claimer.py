"""Takes the next messages of a store's queues."""

import errno
import os
import time
from collections.abc import Sequence

from kombu_hermes.error_log import ErrorLog
from kombu_hermes.stores.filesystem import files
from kombu_hermes.stores.filesystem.claims import ClaimedFile
from kombu_hermes.stores.filesystem.index import Index
from kombu_hermes.stores.filesystem.layout import Layout, QueueDirectory
from kombu_hermes.stores.filesystem.owners import Owner
from kombu_hermes.stores.filesystem.watcher import Watcher
from kombu_hermes.stores.values import Claim

#: Errors that one entry can cause: it is another user's, immutable, or a mount point.
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EBUSY)


class Claimer:
    """Races the other workers for the names in an index. A rename decides who has a message."""

    def __init__(self, layout: Layout, watcher: Watcher, owner: Owner, size_limit: int) -> None:
        self._layout = layout
        self._watcher = watcher
        self._owner = owner
        self._size_limit = size_limit
        self._errors = ErrorLog()
        self._has_rivals = False

    def claim(self, queues: Sequence[str], limit: int, fresh: bool) -> list[Claim]:
        claims: list[Claim] = []
        empty_until = self._watcher.empty_until
        for queue in queues:
            if not fresh and queue in empty_until and time.monotonic() < empty_until[queue]:
                continue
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
            index, count = self._watcher.index(queue, fresh=fresh), len(claims)
            lost = self._take_due(claims, queue, index, limit)
            if won := len(claims) > count:
                self._watcher.note_win(queue)
                if len(claims) >= limit:
                    return False
            self._watcher.note_empty(queue, lost=lost and not won)
            # Names from memory may all have been taken, while new ones came.
            if not (fresh and (won or lost or index.is_blind)):
                return not index.is_blind

    def _take_due(self, claims: list[Claim], queue: str, index: Index, limit: int) -> bool:
        """Return whether another worker had taken any of the names."""
        now, directory, lost = time.time(), self._layout.queue(queue), False
        while len(claims) < limit and (name := index.pop(now)):
            # After one lost race, more are likely. Asking costs less than a rename, and takes no lock.
            if (lost or self._has_rivals) and not files.exists(directory.new + name):
                lost = True
                continue
            try:
                claim = self.take(queue, name)
            except OSError as error:
                if error.errno not in _REFUSALS or not _is_usable(directory):
                    index.add(name)
                    raise
                index.hold_back(name)
                self._errors.log(files.store_error(f"take one entry of the queue {queue!r}", error))
                continue
            if claim:
                claims.append(claim)
            else:
                lost = True
        self._has_rivals = lost
        return lost

    def take(self, queue: str, name: str) -> Claim | None:
        """None if another worker came first."""
        directory, owner = self._layout.queue(queue), self._owner
        held = ClaimedFile.take(directory, directory.new + name, name, owner.next_label(), owner.held)
        if held is None:
            return None
        try:
            body, problem = files.read_message(held.path, self._size_limit)
        except FileNotFoundError:  # On Windows two renames of one file can both succeed, and the last wins.
            held.forget()
            return None
        except OSError:
            held.release(crashed=False)
            raise
        return Claim(queue, body, held, held.crashes or 0, held.crashes is not None, problem)


def _is_usable(directory: QueueDirectory) -> bool:
    return all(os.access(path, os.W_OK | os.X_OK) for path in (directory.new, directory.processing))
