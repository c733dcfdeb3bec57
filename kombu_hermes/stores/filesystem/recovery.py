"""Returns what dead workers held, and collects what they left."""

import functools
import os
import time
from collections.abc import Callable, Sequence

from kombu_hermes.stores.filesystem import files, line_tree, names, owners, reasons
from kombu_hermes.stores.filesystem.claims import ClaimedFile
from kombu_hermes.stores.filesystem.layout import Layout, QueueDirectory

TIDY_SECONDS = 60.0


class Recovery:
    """The maintenance of a directory, which every consumer runs each second."""

    def __init__(self, layout: Layout, visibility_timeout: float, owner: owners.Owner) -> None:
        self._layout = layout
        self._timeout = visibility_timeout
        self._owner = owner
        self._tidy_at = 0.0
        self._tidied: set[str] = set()

    def run(self, queues: Sequence[str]) -> None:
        """One queue's error does not keep the others from their turn."""
        is_dead = functools.cache(functools.partial(owners.is_dead, self._layout))
        steps: list[Callable[[], None]] = [owners.assert_lives, reasons.write_unwritten]
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + TIDY_SECONDS
            self._tidied.clear()
            steps.append(self._tidy_root)
        for queue in queues:
            steps.append(functools.partial(self._recover, self._layout.queue(queue), is_dead))
            if queue not in self._tidied:
                self._tidied.add(queue)
                steps.append(functools.partial(_tidy_queue, self._layout.queue(queue)))
        errors = []
        for step in steps:
            try:
                step()
            except OSError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _recover(self, directory: QueueDirectory, is_dead: Callable[[str], bool]) -> None:
        now = int(time.time())
        for file_name in list(files.names_in(directory.processing)):
            if (claim := names.parse_claim(file_name)) is None:
                continue
            lapsed = self._timeout and now - claim.claimed_at > self._timeout
            if lapsed or (claim.owner and is_dead(claim.owner)):
                # Taking it over first lets only one of several rescuers count the crash.
                source = directory.processing + file_name
                if held := ClaimedFile.take(directory, source, claim.name, self._owner.next_label()):
                    held.release(crashed=True)

    def _tidy_root(self) -> None:
        _remove_stale(self._layout.tmp)
        for id in list(files.names_in(self._layout.owners)):
            owners.is_dead(self._layout, id)


def _tidy_queue(directory: QueueDirectory) -> None:
    _remove_stale(directory.tmp)
    for line in filter(names.is_hex, files.stale_names_in(directory.blocked)):
        line_tree.first_in(f"{directory.blocked}{line}/")  # This removes a line that a crash left empty.
    # PHP acks a returned message without removing our count of its returns.
    if counted := list(files.stale_names_in(directory.returns)):
        in_flight = {name.partition("~")[2] for name in files.names_in(directory.processing)}
        for name in counted:
            if name not in in_flight and not os.path.lexists(directory.new + name):
                directory.forget_returns(name)


def _remove_stale(directory: str) -> None:
    for name in files.stale_names_in(directory):
        files.remove(directory + name)
