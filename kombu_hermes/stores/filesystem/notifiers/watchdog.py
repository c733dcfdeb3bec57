"""Windows and macOS, through the watchdog library."""

import importlib
import itertools
import logging
import os
from collections import deque
from typing import Any

from kombu_hermes import native
from kombu_hermes.stores.bell import Bell
from kombu_hermes.stores.filesystem.notifiers.base import News, Notifier

logger = logging.getLogger("kombu_hermes")

_MOST_UNREAD = 16384
#: The process that first used watchdog. macOS ends a forked child that uses its file events after the parent.
_first_user: dict[str, int] = {}


class WatchdogNotifier(Notifier):
    """Watches a whole root, since Windows cannot rename a queue while a directory in it is being watched."""

    def __init__(self) -> None:
        self._observers: dict[str, Any] = {}  # By root.
        self._numbers: dict[str, int] = {}  # By directory.
        self._counter = itertools.count()
        self._arrived: deque[tuple[int, str]] = deque(maxlen=_MOST_UNREAD)
        self._bell: Bell | None = None
        self._has_warned = False

    def fileno(self) -> int | None:
        return self._bell.fileno if self._bell else None

    def watch(self, directory: str, root: str) -> int | None:
        # Among greenlets, the library's blocking call would stop the whole process.
        if native.has_green_threads() or _first_user.setdefault("pid", os.getpid()) != os.getpid():
            return None
        try:
            if root not in self._observers:
                self._observers[root] = self._observe(root)
        except (ImportError, OSError) as error:
            if not self._has_warned:
                self._has_warned = True
                logger.warning("Polling %r, since it cannot be watched: %s", directory, error)
            return None
        return self._numbers.setdefault(os.path.normpath(directory), next(self._counter))

    def _observe(self, root: str) -> Any:
        events, observers = map(importlib.import_module, ("watchdog.events", "watchdog.observers"))
        self._bell = self._bell or Bell()
        observer, kinds = observers.Observer(), [events.FileCreatedEvent, events.FileMovedEvent]
        observer.schedule(self, os.path.normpath(root), recursive=True, event_filter=kinds)
        observer.start()
        return observer

    def dispatch(self, event: Any) -> None:
        """The library calls this in a thread of its own."""
        directory, name = os.path.split(event.dest_path or event.src_path)
        if (number := self._numbers.get(directory)) is not None:
            self._arrived.append((number, name))
            if bell := self._bell:
                bell.ring()

    def unwatch(self, watch: int) -> None:
        self._numbers = {directory: each for directory, each in self._numbers.items() if each != watch}
        if not self._numbers:
            self._stop_observers()

    def read(self) -> News | None:
        if not self._bell:
            return None
        self._bell.silence()
        count = len(self._arrived)
        arrived = [self._arrived.popleft() for _ in range(count)]
        return News(arrived, overflowed=count == _MOST_UNREAD) if arrived else None

    def close(self) -> None:
        self._numbers = {}
        self._stop_observers()
        bell, self._bell = self._bell, None
        if bell:
            bell.close()

    def _stop_observers(self) -> None:
        observers, self._observers = self._observers, {}
        if _first_user.get("pid") == os.getpid():
            for observer in observers.values():
                observer.stop()
                observer.join()
