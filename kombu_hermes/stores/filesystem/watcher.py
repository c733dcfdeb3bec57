"""Keeps each queue's index current: by inotify, by polling where there is none, and by a slow rescan."""

import math
import time
from collections.abc import Sequence

from kombu_hermes.stores.filesystem import names
from kombu_hermes.stores.filesystem.index import Index
from kombu_hermes.stores.filesystem.layout import Layout
from kombu_hermes.stores.filesystem.notifier import Notifier

#: The safety net: how often a watched directory is watched anew, and listed if it changed.
RESCAN_SECONDS = 30.0
#: Listings take at most a tenth of the time when polling, and a hundredth as the safety net.
_POLLING_REST, _RESCAN_REST = 10, 100
_SMALL_LISTING = 200
_SHORTEST_POLL = 0.005
#: Lets an ``rm -r`` finish before the directory is made again.
_HEAL_SECONDS = 0.2


class _Watched:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.watch: int | None = None
        self.check_at = 0.0


class Watcher:
    def __init__(self, layout: Layout, polling_interval: float) -> None:
        self._layout = layout
        self._polling_interval = polling_interval
        self._notifier = Notifier()
        self._watched: dict[str, _Watched] = {}
        self._by_watch: dict[int, _Watched] = {}
        self._unwatched: dict[str, Index] = {}
        self.busy_at = time.monotonic()

    def fileno(self) -> int | None:
        return self._notifier.fileno()

    def watch(self, queue: str) -> None:
        if queue not in self._watched:
            watched = _Watched(Index(self._layout.queue(queue).new))
            self._check(queue, watched)
            self._watched[queue] = watched

    def unwatch(self, queue: str) -> None:
        self._unwatched.pop(queue, None)
        if watched := self._watched.pop(queue, None):
            self._end_watch(watched)

    def close(self) -> None:
        self._notifier.close()
        self._watched, self._by_watch, self._unwatched = {}, {}, {}

    def refresh(self) -> None:
        if (news := self._notifier.read()) is None:
            return
        for watch, name in news.arrived:
            if name.endswith(names.SUFFIX) and (watched := self._by_watch.get(watch)):
                watched.index.add(name)
        for watch in news.ended:
            if watched := self._by_watch.get(watch):
                self._end_watch(watched)
                watched.check_at = time.monotonic() + _HEAL_SECONDS
        if news.overflowed:
            for watched in self._watched.values():
                watched.index.start_listing()

    def index(self, queue: str, *, fresh: bool) -> Index:
        """The queue's index, after the work that is due on it. Unless ``fresh``, it may still be blind."""
        watched = self._watched.get(queue)
        if watched is None:
            index = self._unwatched.pop(queue, None) or Index(self._layout.queue(queue).new)
            self._list_now(index)
            if index.listing_size > _SMALL_LISTING:  # Only a backlog is worth remembering.
                self._unwatched[queue] = index
            return index
        index = watched.index
        if time.monotonic() >= watched.check_at:
            self._check(queue, watched)
        if fresh:
            self.refresh()
            self._list_now(index, trusted=watched.watch is not None)
        elif index.is_listing or index.is_blind or (watched.watch is None and _is_worth_polling(index)):
            index.advance()
        return index

    def idle_seconds(self, queues: Sequence[str]) -> float:
        now, seconds = time.monotonic(), math.inf
        for watched in filter(None, map(self._watched.get, queues)):
            index = watched.index
            if index.is_listing or index.is_blind:
                return 0.0
            seconds = min(seconds, watched.check_at - now, index.next_due() - time.time())
            if watched.watch is None:
                # Soon after a message another is likely. A quiet queue is looked at ever more rarely.
                seconds = min(seconds, self._polling_interval, max(_SHORTEST_POLL, (now - self.busy_at) / 4))
        return max(0.0, min(seconds, RESCAN_SECONDS))

    def _list_now(self, index: Index, *, trusted: bool = False) -> None:
        if not trusted and index.may_have_changed():
            is_cheap = index.listing_size <= _SMALL_LISTING or _is_rested(index)
            if is_cheap or index.next_due() > time.time():
                index.start_listing()
        while index.is_listing or index.is_blind:
            index.advance()

    def _check(self, queue: str, watched: _Watched) -> None:
        """Make the directory if it has gone, watch it before listing it, and so miss nothing."""
        index, directory = watched.index, self._layout.queue(queue)
        directory.make()
        watch = self._notifier.watch(directory.new)
        is_new = watch != watched.watch
        if is_new:
            self._end_watch(watched)
            watched.watch = watch
            if watch is not None:
                self._by_watch[watch] = watched
        watched.check_at = time.monotonic() + max(RESCAN_SECONDS, _RESCAN_REST * index.listing_seconds)
        if is_new or (not index.is_listing and index.may_have_changed()):
            index.start_listing()

    def _end_watch(self, watched: _Watched) -> None:
        if watched.watch is not None:
            self._by_watch.pop(watched.watch, None)
            self._notifier.unwatch(watched.watch)
            watched.watch = None


def _is_rested(index: Index) -> bool:
    return time.monotonic() >= index.listed_at + _POLLING_REST * index.listing_seconds


def _is_worth_polling(index: Index) -> bool:
    return _is_rested(index) and index.may_have_changed()
