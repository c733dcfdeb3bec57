"""Where messages wait for a slot. Blocking and unblocking are each one rename."""

import contextlib
import time

from kombu_hermes.stores.base import Lines
from kombu_hermes.stores.filesystem import claims, files, line_tree, names
from kombu_hermes.stores.filesystem.layout import Layout
from kombu_hermes.stores.filesystem.line_tree import BlockedName
from kombu_hermes.stores.values import Claim

_MOST_LISTINGS = 10


class FileLines(Lines):
    """A mark is the label in the claim's file name."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def mark(self, claim: Claim) -> str:
        return str(claim.handle.label)

    def is_held(self, queue: str, mark: str) -> bool:
        """A listing can miss a file that a renewal renames meanwhile, so one miss proves nothing.

        A renewal changes the name once for each second on the clock, and one more may be under way from
        before. So the claim is gone once more listings have missed it than it can have had renames.
        """
        processing, label, seconds = self._layout.queue(queue).processing, f"-{mark}~", int(time.time())
        with files.translated(f"read the claims of the queue {queue!r}"):
            for misses in range(1, _MOST_LISTINGS):
                if label in "/".join(files.listing(processing)):
                    return True
                if misses > 2 + abs(int(time.time()) - seconds):
                    return False
        return True

    def block(self, claim: Claim, line: str, order: float) -> None:
        with files.translated("make a message wait for a slot"):
            claim.handle.block(self._path(claim.queue, line), order)

    def first(self, queue: str, line: str) -> float | None:
        with files.translated("read the messages that wait for a slot"):
            path = line_tree.first_in(self._path(queue, line))
        return None if path is None else BlockedName.parse(path).order

    def unblock(self, queue: str, line: str) -> float | None:
        directory = self._layout.queue(queue)
        with files.translated("return a message that waited for a slot"):
            while path := line_tree.first_in(self._path(queue, line)):
                order, crashes, name = BlockedName.parse(path)
                if crashes is not None:  # The count may have been collected during a long wait.
                    with contextlib.suppress(OSError):  # A full disk must not keep the message waiting.
                        directory.note_returns(name, crashes)
                if claims.move(path, directory.new + name, directory):
                    line_tree.prune(path, directory.blocked)
                    return order
        return None

    def length(self, queue: str, line: str) -> int:
        with files.translated("count the messages that wait for a slot"):
            return sum(1 for _ in line_tree.paths_in(self._path(queue, line)))

    def names(self, queue: str) -> list[str]:
        blocked = self._layout.queue(queue).blocked
        with files.translated("list the messages that wait for a slot"):
            lines = filter(names.is_hex, files.listing(blocked))
            return [line for line in lines if line_tree.first_in(blocked + line + "/")]

    def _path(self, queue: str, line: str) -> str:
        if not names.is_hex(line):
            raise ValueError(f"A line is named by hex digits, not {line!r}")
        return f"{self._layout.queue(queue).blocked}{line}/"
