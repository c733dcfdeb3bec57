"""Returns what dead workers held, and collects what they left."""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from kombu_hermes.stores.filesystem import files, line_tree, names, owners, reasons
from kombu_hermes.stores.filesystem.changes import Changes
from kombu_hermes.stores.filesystem.claims import ClaimedFile
from kombu_hermes.stores.filesystem.layout import Layout, QueueDirectory
from kombu_hermes.stores.filesystem.misdated import MisdatedSearch
from kombu_hermes.stores.filesystem.options import FilesystemOptions

TIDY_SECONDS = 60.0
#: An owner that is known to live gets this much more time, or half the timeout if that is less. Its claim was
#: up to a renewal old when it stalled, and after a step of the clock it needs time for its next renewal.
_GRACE_SECONDS = 30.0
#: One run searches for misdated messages for this long, and in this many queues, which take turns.
_SEARCH_SECONDS, _SEARCHED_QUEUES = 0.05, 100


class _Queue:
    """What maintenance remembers of one queue."""

    def __init__(self, queue: str, layout: Layout, options: FilesystemOptions) -> None:
        self.directory = layout.queue(queue)
        self.claims = Changes(self.directory.processing)
        #: When each claim lapses, by its file name. The time is monotonic, so no step of the clock moves it.
        self.deadlines: dict[str, float] = {}
        self.misdated = MisdatedSearch(queue, self.directory, options)
        self.is_tidied = False


class Recovery:
    """The maintenance of a directory, which every consumer runs each second."""

    def __init__(self, layout: Layout, options: FilesystemOptions, owner: owners.Owner) -> None:
        self._layout = layout
        self._options = options
        self._owner = owner
        self._deaths = owners.Deaths(layout)
        self._tidy_at = 0.0
        self._search_turns = itertools.count()
        self._queues: dict[str, _Queue] = {}

    def run(self, queues: Sequence[str]) -> None:
        _do_each(self._steps(queues))

    def _steps(self, queues: Sequence[str]) -> Iterator[Callable[[], None]]:
        yield from (owners.assert_lives, reasons.write_unwritten)
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + TIDY_SECONDS
            self._queues = {queue: self._queues[queue] for queue in queues if queue in self._queues}
            for each in self._queues.values():
                each.is_tidied = False
            yield self._tidy_root
        is_dead = functools.cache(self._deaths.is_dead)
        for queue in queues:
            if queue not in self._queues:
                self._queues[queue] = _Queue(queue, self._layout, self._options)
            yield functools.partial(self._recover, each := self._queues[queue], is_dead)
            if not each.is_tidied:
                each.is_tidied = True
                yield functools.partial(_tidy_queue, each.directory)
        until = time.monotonic() + _SEARCH_SECONDS
        for _ in range(min(len(queues), _SEARCHED_QUEUES)):
            queue = queues[next(self._search_turns) % len(queues)]
            yield functools.partial(self._queues[queue].misdated.advance, until)

    def _recover(self, queue: _Queue, is_dead: Callable[[str], bool]) -> None:
        if not queue.deadlines and not queue.claims.may_have_changed():
            return
        queue.claims.note()
        try:
            found = {name: names.parse_claim(name) for name in files.listing(queue.directory.processing)}
        except OSError:
            queue.claims.forget()
            raise
        claims = {name: claim for name, claim in found.items() if claim}
        queue.deadlines = {
            name: queue.deadlines.get(name) or self._deadline(each) for name, each in claims.items()
        }
        _do_each(functools.partial(self._judge, queue, name, each, is_dead) for name, each in claims.items())

    def _deadline(self, claim: names.ClaimName) -> float:
        if not (timeout := self._options.visibility_timeout):
            return float("inf")
        timeout_from_name = timeout + 1  # The time in the name is rounded down.
        left = min(max(claim.claimed_at - time.time() + timeout_from_name, 0), timeout_from_name)
        return time.monotonic() + left + (min(timeout / 2, _GRACE_SECONDS) if claim.owner else 0)

    def _judge(
        self, queue: _Queue, file_name: str, claim: names.ClaimName, is_dead: Callable[[str], bool]
    ) -> None:
        source = queue.directory.processing + file_name
        held = owners.held_here(claim.owner) if claim.owner else None
        # A copy that took the directory's place can hold claims that this process has settled since.
        is_settled = held is not None and claim.label not in held
        has_lapsed = time.monotonic() >= queue.deadlines[file_name]
        if (is_settled and os.path.lexists(source)) or has_lapsed or (claim.owner and is_dead(claim.owner)):
            self._rescue(queue.directory, source, claim.name, crashed=not is_settled)

    def _rescue(self, directory: QueueDirectory, source: str, name: str, *, crashed: bool) -> None:
        """Taking it over first lets only one of several rescuers count the crash."""
        if taken := ClaimedFile.take(directory, source, name, self._owner.next_label(), self._owner.held):
            try:
                taken.release(crashed=crashed)
            finally:
                taken.forget()

    def _tidy_root(self) -> None:
        _remove_stale(self._layout.tmp)
        for id in files.listing(self._layout.owners):
            self._deaths.is_dead(id)


def _do_each(steps: Iterable[Callable[[], None]]) -> None:
    """One step's error does not keep the others from their turn."""
    errors = []
    for step in steps:
        try:
            step()
        except OSError as error:
            errors.append(error)
    if errors:
        raise errors[0]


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
