"""What one store knows about the queues that it watches."""

import contextlib
import os
from collections.abc import Callable

from kombu_hermes import native
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.questions import Question

_read = native.original("os", "read")  # The one from eventlet would wait for data.


class TableWatcher:
    """A queue that was found empty is quiet, and no claim looks at it until it is stirred."""

    def __init__(self, flush: Callable[[Database], None]) -> None:
        #: Writes what the store has put off. The poller calls it.
        self.flush = flush
        self.questions: dict[str, Question] = {}
        self.quiet: set[str] = set()
        self._pipe: tuple[int, ...] = ()

    def watch(self, queue: str, question: Question) -> None:
        if not self._pipe:
            self._pipe = os.pipe()
            for descriptor in self._pipe:
                os.set_blocking(descriptor, False)
        self.questions[queue] = question

    def unwatch(self, queue: str) -> None:
        self.questions.pop(queue, None)
        self.quiet.discard(queue)

    def rest(self, queue: str) -> None:
        if queue in self.questions:
            self.quiet.add(queue)

    def stir(self, queue: str) -> None:
        """Any thread may call this."""
        with contextlib.suppress(KeyError, IndexError, BlockingIOError):
            self.quiet.remove(queue)
            os.write(self._pipe[1], b"!")

    def fileno(self) -> int | None:
        return self._pipe[0] if self._pipe else None

    def refresh(self) -> None:
        with contextlib.suppress(IndexError, BlockingIOError):
            _read(self._pipe[0], 4096)

    def close(self) -> None:
        self.questions, self.quiet = {}, set()
        pipe, self._pipe = self._pipe, ()
        for descriptor in pipe:
            os.close(descriptor)
