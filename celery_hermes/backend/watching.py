"""Waking those who wait for a file. All of a process's waiters share one notifier: Linux gives a user 128."""

import functools
import os
import selectors
import threading
import time

from kombu_hermes.stores.filesystem.notifiers import new_notifier
from kombu_hermes.stores.filesystem.writer import Writer

_POLL_SECONDS = 0.05
#: Some mounts send no events, nor does a directory that is moved away with its parent. So a waiter also looks
#: every ``polling_interval``, and at least this often.
_DISTRUST_SECONDS = 5.0
_LINGER_SECONDS = 1.0


class Watch:
    """One waiter's files. ``wait`` may name a file that has not changed, and misses none that has."""

    def __init__(self, writer: Writer, polling_interval: float) -> None:
        self._writer = writer
        self._polling_interval = polling_interval
        self._listener = _listener_of(os.getpid())
        self._paths: set[str] = set()
        self._changed: set[str] = set()
        self._news = threading.Event()
        self._is_polling = False
        self._looked_at = time.monotonic()

    def add(self, path: str) -> None:
        self._paths.add(path)
        self._listen(path)
        self.tell(path)

    def discard(self, path: str) -> None:
        self._paths.discard(path)
        self._listener.remove(path, self)

    def tell(self, path: str) -> None:
        self._changed.add(path)
        self._news.set()

    def wait(self, seconds: float) -> list[str]:
        period = min(_POLL_SECONDS if self._is_polling else _DISTRUST_SECONDS, self._polling_interval)
        period += len(self._paths) / 1000
        self._news.wait(max(0, min(seconds, self._looked_at + period - time.monotonic())))
        self._news.clear()
        if time.monotonic() >= self._looked_at + period:
            self._looked_at = time.monotonic()
            self._changed |= self._paths
        changed = [self._changed.pop() for _ in range(len(self._changed))]
        changed = [path for path in changed if path in self._paths]
        for path in changed:
            self._listen(path)  # Its directory may have been made anew.
        return changed

    def close(self) -> None:
        for path in list(self._paths):
            self.discard(path)

    def _listen(self, path: str) -> None:
        if not self._listener.add(path, self, self._writer):
            self._is_polling = True


class _Listener:
    """Its thread, a greenlet under gevent or eventlet, ends soon after the last waiter has gone."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._lock = threading.Lock()
        self._notifier = new_notifier()
        self._waiters: dict[str, dict[str, set[Watch]]] = {}  # By directory and name.
        self._numbers: dict[str, int] = {}
        self._directories: dict[int, set[str]] = {}  # Links can give one directory several paths.
        self._is_running = False

    def add(self, path: str, watch: Watch, writer: Writer) -> bool:
        """False if the waiter has to poll."""
        directory, _, name = path.rpartition("/")
        with self._lock:
            self._waiters.setdefault(directory, {}).setdefault(name, set()).add(watch)
            if directory in self._numbers:
                return True
            if not os.path.isdir(directory):
                try:
                    writer.make_directory(directory)
                except OSError:  # This user may only read.
                    return False
            if (number := self._notifier.watch(directory, writer.root)) is None:
                return False
            self._numbers[directory] = number
            self._directories.setdefault(number, set()).add(directory)
            if not self._is_running:
                threading.Thread(target=self._run, name="hermes-results", daemon=True).start()
                self._is_running = True
            return True

    def remove(self, path: str, watch: Watch) -> None:
        directory, _, name = path.rpartition("/")
        with self._lock:
            names = self._waiters.get(directory, {})
            names.get(name, set()).discard(watch)
            if not names.get(name):
                names.pop(name, None)
            if not names:
                self._waiters.pop(directory, None)

    def _run(self) -> None:
        tidy_at = time.monotonic() + _LINGER_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(self._notifier.fileno() or 0, selectors.EVENT_READ)
            while True:
                selector.select(_LINGER_SECONDS)
                if self._pid != os.getpid():  # A greenlet outlives a fork, and the events are the parent's.
                    return
                with self._lock:
                    self._pass_on_news()
                    if time.monotonic() >= tidy_at:
                        tidy_at = time.monotonic() + _LINGER_SECONDS
                        self._unwatch_unwanted()
                        if not self._numbers:
                            self._is_running = False
                            return

    def _pass_on_news(self) -> None:
        if (news := self._notifier.read()) is None:
            return
        for number, name in news.arrived:
            for directory in self._directories.get(number, ()):
                self._tell(directory, name)
        for number in list(self._directories) if news.overflowed else news.ended:
            for directory in self._unwatch(number):
                for name in self._waiters.get(directory, ()):
                    self._tell(directory, name)

    def _tell(self, directory: str, name: str) -> None:
        for watch in self._waiters.get(directory, {}).get(name, ()):
            watch.tell(f"{directory}/{name}")

    def _unwatch_unwanted(self) -> None:
        for number, directories in list(self._directories.items()):
            if not any(directory in self._waiters for directory in directories):
                self._unwatch(number)

    def _unwatch(self, number: int) -> set[str]:
        self._notifier.unwatch(number)
        directories = self._directories.pop(number, set())
        for directory in directories:
            del self._numbers[directory]
        return directories


_listener_of = functools.cache(_Listener)
