"""Keeps each queue's index current: by the system's events, by polling, and by regular checks."""

import contextlib
import itertools
import math
import random
import time
from collections.abc import Sequence

from kombu_hermes.stores.filesystem import files, names
from kombu_hermes.stores.filesystem.index import Index
from kombu_hermes.stores.filesystem.layout import Layout
from kombu_hermes.stores.filesystem.notifiers import new_notifier
from kombu_hermes.stores.filesystem.notifiers.base import News

#: A watched directory is checked every ``polling_interval``, and at least this often. The check finds what
#: sends no event: a swapped directory, and everything on some mounts.
RESCAN_SECONDS = 30.0
#: Listings take at most a tenth of the time when polling, and a hundredth while events are coming.
_POLLING_REST, _RESCAN_REST = 10, 100
_SMALL_LISTING = 200
_SHORTEST_POLL = 0.005
#: Lets an ``rm -r`` finish before the directory is made again.
_HEAL_SECONDS = 0.2

#: Each file wakes every idle worker, and one wins. So a worker that keeps losing to a crowd stands by: it
#: only polls, until it wins or the queue falls quiet. Together they poll about 100 times a second.
_LOSSES, _CROWD = 3, 3
_STANDBY_SECONDS_EACH, _LONGEST_STANDBY = 0.01, 0.2
_QUICK_LISTING_SECONDS = 0.002


class _Watched:
    """What the watcher knows of one queue."""

    def __init__(self, queue: str, index: Index) -> None:
        self.queue = queue
        self.index = index
        self.watch: int | None = None
        self.check_at = 0.0
        self.has_had_news = False  # Since the last listing that a check began.
        self.has_had_event = self.has_been_empty = False
        self.unannounced_at = -math.inf  # When a message last came although no event ever has.
        self.losses = 0
        self.standby_seconds = 0.0


class Watcher:
    """The indexes of one store's queues."""

    def __init__(self, layout: Layout, polling_interval: float) -> None:
        self._layout = layout
        self._polling_interval = polling_interval
        self._notifier = new_notifier()
        self._watched: dict[str, _Watched] = {}
        self._by_watch: dict[int, _Watched] = {}
        self._unwatched: dict[str, Index] = {}
        self._busy_at = time.monotonic()
        self._round_at = 0.0
        #: The monotonic time until which a queue needs no look. An event removes the queue from here.
        self.empty_until: dict[str, float] = {}

    def fileno(self) -> int | None:
        return self._notifier.fileno()

    def watch(self, queue: str) -> None:
        if queue not in self._watched:
            watched = _Watched(queue, Index(self._layout.queue(queue).new))
            self._check(watched)
            self._watched[queue] = watched

    def unwatch(self, queue: str) -> None:
        self._unwatched.pop(queue, None)
        if watched := self._watched.pop(queue, None):
            self._end_watch(watched)

    def close(self) -> None:
        self._notifier.close()
        self._watched, self._by_watch, self._unwatched, self.empty_until = {}, {}, {}, {}

    def refresh(self) -> None:
        if news := self._notifier.read():
            self._take_in(news)
        if time.monotonic() >= self._round_at:
            self._check_quiet_queues()

    def _take_in(self, news: News) -> None:
        for watch, name in news.opened:
            if name.endswith(names.SUFFIX) and (watched := self._by_watch.get(watch)):
                watched.index.hold_back(name)
        for watch, name in news.arrived:
            if name.endswith(names.SUFFIX) and (watched := self._by_watch.get(watch)):
                watched.index.add(name)
                watched.has_had_news = watched.has_had_event = True
                watched.unannounced_at = -math.inf
                self.empty_until.pop(watched.queue, None)
        for watch in news.ended:
            if watched := self._by_watch.get(watch):
                self._end_watch(watched)
                watched.check_at = time.monotonic() + _HEAL_SECONDS
        if news.overflowed:
            self.empty_until.clear()
            for watched in self._watched.values():
                watched.index.start_listing()

    def _check_quiet_queues(self) -> None:
        """An empty queue that has not changed passes its check here, at the cost of one stat."""
        now, self._round_at = time.monotonic(), self._next_round()
        for queue in self.empty_until:
            watched = self._watched[queue]
            with contextlib.suppress(OSError):  # The full check reports it.
                if now >= watched.check_at and not watched.index.changes.may_have_changed():
                    watched.index.restore_held_back()
                    watched.check_at = min(self._round_at, _soon_after(watched.unannounced_at, now))
                    self.empty_until[queue] = _next_look(watched, now)

    def _next_round(self) -> float:
        """All queues are checked at the same moments, so that an idle worker wakes once for them."""
        period = min(self._polling_interval, RESCAN_SECONDS)
        return (time.monotonic() // period + 1) * period

    def index(self, queue: str, *, fresh: bool) -> Index:
        """The queue's index, after the work that is due on it. Unless ``fresh``, it may still be blind."""
        watched = self._watched.get(queue)
        if watched is None:
            index = self._unwatched.pop(queue, None) or Index(self._layout.queue(queue).new)
            index.restore_held_back()
            _list_now(index)
            if index.listing_size > _SMALL_LISTING:  # Only a backlog is worth remembering.
                self._unwatched[queue] = index
            return index
        index = watched.index
        if time.monotonic() >= watched.check_at:
            self._check(watched)
        if fresh:
            self.refresh()
            _list_now(index, trusted=watched.watch is not None)
        elif index.is_listing or index.is_blind or (watched.watch is None and _is_worth_polling(index)):
            index.advance()
        return index

    def note_win(self, queue: str) -> None:
        self._busy_at = time.monotonic()
        if watched := self._watched.get(queue):
            self.empty_until.pop(queue, None)
            watched.losses, watched.has_had_news = 0, True
            if watched.has_been_empty and not watched.has_had_event:
                watched.unannounced_at = self._busy_at
                watched.check_at = min(watched.check_at, self._busy_at + _SHORTEST_POLL)
            if watched.standby_seconds:
                watched.standby_seconds = watched.check_at = 0.0

    def note_empty(self, queue: str, *, lost: bool) -> None:
        """The index has nothing due. ``lost`` says that what it had was all taken by others."""
        if (watched := self._watched.get(queue)) is None or watched.watch is None:
            return
        if not watched.index.is_listing and not watched.index.is_blind:
            self.empty_until[queue] = _next_look(watched, time.monotonic())
            watched.has_been_empty = True
        if lost:
            watched.losses += 1
            watched.has_had_news = True
            if watched.losses >= _LOSSES and watched.index.listing_seconds < _QUICK_LISTING_SECONDS:
                self._stand_by(watched)

    def idle_seconds(self, queues: Sequence[str]) -> float:
        now = time.monotonic()
        moments = list(map(self.empty_until.get, queues, itertools.repeat(0.0)))
        if min(moments, default=math.inf) == 0:
            pairs = zip(queues, moments, strict=True)
            moments = [moment or self._wake_at(queue, now) for queue, moment in pairs]
        return max(0.0, min(min(moments, default=math.inf) - now, RESCAN_SECONDS))

    def _wake_at(self, queue: str, now: float) -> float:
        if (watched := self._watched.get(queue)) is None:
            return math.inf
        if watched.index.is_listing or watched.index.is_blind:
            return now
        moment = _next_look(watched, now)
        if watched.watch is None and not watched.standby_seconds:
            return min(moment, _soon_after(self._busy_at, now))
        return moment

    def _stand_by(self, watched: _Watched) -> None:
        watched.losses = 0
        if (workers := len(files.listing(self._layout.owners))) >= _CROWD:
            self._end_watch(watched)
            watched.standby_seconds = min(
                workers * _STANDBY_SECONDS_EACH, _LONGEST_STANDBY, self._polling_interval
            )
            watched.check_at = _next_poll(watched)

    def _check(self, watched: _Watched) -> None:
        index = watched.index
        self.empty_until.pop(watched.queue, None)
        index.restore_held_back()
        if watched.standby_seconds and index.changes.has_changed_within(watched.standby_seconds):
            watched.check_at = _next_poll(watched)
            return
        watched.standby_seconds = 0.0
        if watched.watch is None or index.changes.may_have_changed():
            rest = _RESCAN_REST if watched.has_had_news else _POLLING_REST
            if self._watch_anew(watched) or (not index.is_listing and _is_worth_polling(index, rest)):
                watched.has_had_news = False
                index.start_listing()
        watched.check_at = min(self._next_round(), _soon_after(watched.unannounced_at, time.monotonic()))

    def _watch_anew(self, watched: _Watched) -> bool:
        """Make the directory if it has gone, and watch it. Return whether the watch is a new one."""
        directory = self._layout.queue(watched.queue)
        directory.make()
        watch = self._notifier.watch(directory.new, self._layout.root)
        if watch == watched.watch:
            return False
        self._end_watch(watched)
        watched.watch = watch
        if watch is not None:
            self._by_watch[watch] = watched
        return True

    def _end_watch(self, watched: _Watched) -> None:
        self.empty_until.pop(watched.queue, None)
        if watched.watch is not None:
            self._by_watch.pop(watched.watch, None)
            self._notifier.unwatch(watched.watch)
            watched.watch = None


def _list_now(index: Index, *, trusted: bool = False) -> None:
    if not trusted and index.changes.may_have_changed():
        is_cheap = index.listing_size <= _SMALL_LISTING or _is_rested(index, _POLLING_REST)
        if is_cheap or index.next_due() > time.time():
            index.start_listing()
    while index.is_listing or index.is_blind:
        index.advance()


def _next_look(watched: _Watched, now: float) -> float:
    return min(watched.check_at, now + max(0.0, watched.index.next_due() - time.time()))


def _soon_after(busy_at: float, now: float) -> float:
    """When to poll. Soon after a message another is likely. A quiet queue is polled ever more rarely."""
    return now + max(_SHORTEST_POLL, (now - busy_at) / 4)


def _next_poll(watched: _Watched) -> float:
    return time.monotonic() + watched.standby_seconds * random.uniform(0.5, 1)


def _is_rested(index: Index, rest: float) -> bool:
    return time.monotonic() >= index.listed_at + rest * index.listing_seconds


def _is_worth_polling(index: Index, rest: float = _POLLING_REST) -> bool:
    return _is_rested(index, rest) and index.changes.may_have_changed()
