"""Linux, through inotify."""

import logging
import os
import select
from typing import Any

from kombu_hermes import native
from kombu_hermes.stores.filesystem.notifiers.base import News, Notifier

logger = logging.getLogger("kombu_hermes")

# From inotify(7).
_CLOSE_WRITE, _MOVED_TO, _CREATE, _MOVE_SELF, _OVERFLOW, _IGNORED = 0x8, 0x80, 0x100, 0x800, 0x4000, 0x8000
_EVENTS = _CLOSE_WRITE | _MOVED_TO | _CREATE | _MOVE_SELF
_BUFFER = 65536


def _import_inotify() -> Any:
    """It imports select.poll, which eventlet removes. We never wait on it, so nothing blocks."""
    if is_removed := not hasattr(select, "poll"):
        vars(select)["poll"] = native.original("select", "poll")
    try:
        import inotify_simple
    finally:
        if is_removed:
            del vars(select)["poll"]
    return inotify_simple


class InotifyNotifier(Notifier):
    """One inotify instance, with a watch for each directory."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._warned = False

    def fileno(self) -> int | None:
        return self._descriptor

    def watch(self, directory: str, root: str) -> int | None:
        try:
            if self._descriptor is None:
                self._open()
            return int(self._inotify.add_watch(directory, _EVENTS))
        except (ImportError, AttributeError, OSError) as error:
            if not self._warned:
                self._warned = True
                logger.warning("Polling %r, since inotify is not available: %s", directory, error)
            return None

    def _open(self) -> None:
        inotify_simple = _import_inotify()
        self._inotify = inotify_simple.INotify(nonblocking=True)
        self._parse = inotify_simple.parse_events
        self._read = native.original("os", "read")
        self._descriptor = self._inotify.fileno()
        self._pid = os.getpid()

    def unwatch(self, watch: int) -> None:
        try:
            if self._descriptor is not None and self._pid == os.getpid():
                self._inotify.rm_watch(watch)
        except OSError:
            return  # It ended with its directory.

    def read(self) -> News | None:
        if self._descriptor is None:
            return None
        events = []
        try:
            while len(data := self._read(self._descriptor, _BUFFER)) > _BUFFER // 2:
                events += self._parse(data)
            events += self._parse(data)
        except BlockingIOError:
            if not events:
                return None
        arrived = [(event.wd, event.name) for event in events if event.mask & (_MOVED_TO | _CLOSE_WRITE)]
        if len(arrived) == len(events):
            return News(arrived)
        return News(
            arrived,
            [(event.wd, event.name) for event in events if event.mask & _CREATE],
            [event.wd for event in events if event.mask & (_IGNORED | _MOVE_SELF)],
            any(event.mask & _OVERFLOW for event in events),
        )

    def close(self) -> None:
        if self._descriptor is not None:
            self._descriptor = None
            self._inotify.close()
