"""What one store knows about the queues that it watches."""

import contextlib
from collections.abc import Callable

from kombu_hermes.stores.bell import Bell
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.questions import Question


class TableWatcher:
    """A queue that was found empty is quiet, and no claim looks at it until it is stirred."""

    def __init__(self, flush: Callable[[Database], None]) -> None:
        #: Writes what the store has put off. The poller calls it.
        self.flush = flush
        self.questions: dict[str, Question] = {}
        self.quiet: set[str] = set()
        self._bell: Bell | None = None

    def watch(self, queue: str, question: Question) -> None:
        self._bell = self._bell or Bell()
        self.questions[queue] = question

    def unwatch(self, queue: str) -> None:
        self.questions.pop(queue, None)
        self.quiet.discard(queue)

    def rest(self, queue: str) -> None:
        if queue in self.questions:
            self.quiet.add(queue)

    def stir(self, queue: str) -> None:
        """Any thread may call this."""
        with contextlib.suppress(KeyError):
            self.quiet.remove(queue)
            if bell := self._bell:
                bell.ring()

    def fileno(self) -> int | None:
        return self._bell.fileno if self._bell else None

    def refresh(self) -> None:
        if self._bell:
            self._bell.silence()

    def close(self) -> None:
        self.questions, self.quiet = {}, set()
        bell, self._bell = self._bell, None
        if bell:
            bell.close()
