"""One thread that polls the database for the whole process, since a table tells nobody of a new row."""

import contextlib
import os
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kombu_hermes import native
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.questions import Question, ask
from kombu_hermes.stores.laravel_sql.watcher import TableWatcher

#: The pause between polls is this while there is work, and then a tenth of the time since there was any.
_SHORTEST_PAUSE = 0.05
#: A question that nobody has asked for so long is left out of the poll.
_INTEREST_SECONDS = 10.0
_STOP_SECONDS = 5.0

_pollers: "weakref.WeakValueDictionary[Hashable, Poller]" = weakref.WeakValueDictionary()


class Poller:
    """Each poll is one query. It covers the quiet queues, and the pauses and signals that were asked for."""

    def __init__(self, database: Database, interval: float) -> None:
        self._database = database
        self._interval = interval
        self._lock = native.lock()
        self._watchers: list[weakref.ref[TableWatcher]] = []
        self._asked_at: dict[Question, float] = {}
        self._answers: dict[Question, Any] = {}
        self._busy_at = self._polled_at = 0.0
        self._alarm = native.lock()
        self._running: Any = None  # A lock that the thread holds until it ends.

    def add(self, watcher: TableWatcher) -> None:
        with self._lock:
            if weakref.ref(watcher) not in self._watchers:
                self._watchers = [*self._watchers, weakref.ref(watcher)]
            if self._running is None:
                self._running = native.lock()
                self._running.acquire()
                native.original("_thread", "start_new_thread")(self._run, (self._running,))
        self.hurry()

    def remove(self, watcher: TableWatcher) -> None:
        """The thread ends with its last watcher."""
        with self._lock:
            had_any = bool(self._watchers)
            self._watchers = [each for each in self._watchers if each() not in (watcher, None)]
            running = self._running if had_any and not self._watchers else None
        if running:
            self._ring()
            if running.acquire(timeout=_STOP_SECONDS):
                running.release()

    def hurry(self) -> None:
        """There is work, so more may follow soon."""
        was_slow, self._busy_at = self._pause() > _SHORTEST_PAUSE, time.monotonic()
        if was_slow:
            self._ring()

    def stir(self, queue: str) -> None:
        """This process has made a message ready, so its own consumers need not wait for a poll."""
        for watcher in self._live_watchers():
            watcher.stir(queue)

    def ask(self, database: Database, questions: Sequence[Question]) -> list[Any]:
        """The answers of the last poll, if it had them all. Later polls include these questions."""
        now, answers = time.monotonic(), self._answers
        self._asked_at.update(dict.fromkeys(questions, now))
        if now - self._polled_at < 2 * self._interval and all(each in answers for each in questions):
            return [answers[each] for each in questions]
        return ask(database, questions)

    def _live_watchers(self) -> list[TableWatcher]:
        return [watcher for each in self._watchers if (watcher := each())]

    def _pause(self) -> float:
        return min(max((time.monotonic() - self._busy_at) / 10, _SHORTEST_PAUSE), self._interval)

    def _ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # It is ringing already.
            self._alarm.release()

    def _run(self, running: Any) -> None:
        try:
            while self._is_wanted():
                started = time.monotonic()
                self._poll()
                # A poll reads every delayed row of a queue, so on a slow table it is made less often.
                self._alarm.acquire(
                    timeout=max(self._pause(), min(4 * (time.monotonic() - started), _STOP_SECONDS))
                )
        finally:
            self._database.close()
            running.release()

    def _is_wanted(self) -> bool:
        with self._lock:
            if not self._live_watchers():
                self._running, self._answers = None, {}
            return self._running is not None

    def _poll(self) -> None:
        now, watchers = time.monotonic(), self._live_watchers()
        quiet = [
            (each, queue, question)
            for each in watchers
            for queue, question in each.questions.copy().items()
            if queue in each.quiet
        ]
        for question, asked_at in self._asked_at.copy().items():
            if now - asked_at > _INTEREST_SECONDS:
                self._asked_at.pop(question, None)
        questions = list(dict.fromkeys([*self._asked_at.copy(), *(question for *_, question in quiet)]))
        try:
            for watcher in watchers:
                watcher.flush(self._database)
            self._answers = dict(zip(questions, ask(self._database, questions), strict=True))
        except Exception:  # Every queue is stirred, so that its consumer meets the error and reports it.
            self._answers = {}
        self._polled_at = time.monotonic()
        for watcher, queue, question in quiet:
            if self._answers.get(question, True) is not None:
                watcher.stir(queue)


def shared_poller(key: Hashable, make: Callable[[], Poller]) -> Poller:
    """A worker opens several stores, and they share one poller. A forked child gets its own."""
    return _pollers.get((os.getpid(), key)) or _pollers.setdefault((os.getpid(), key), make())
