"""Celery's key-value backend over files, with waiters that the write wakes."""

import contextlib
import math
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from celery import exceptions, states
from celery.result import ResultSet
from kombu.utils.compat import detect_environment
from kombu.utils.encoding import bytes_to_str, ensure_bytes

from celery_hermes.backend.callbacks import ResultCallbacks
from celery_hermes.backend.chords import ChordBackend
from celery_hermes.backend.result_files import ResultFiles
from celery_hermes.backend.updates import Updates, forget_updates, note_update
from celery_hermes.backend.watching import Watch
from celery_hermes.directories import directory_of
from celery_hermes.patches.celery import KeyValueHooks, cached_meta, deliver_meta
from kombu_hermes.errors import StoreError
from kombu_hermes.stores.filesystem.options import FilesystemOptions, root_of
from kombu_hermes.urls import split_query

_STORAGE_OPTIONS = ("fsync", "dir_mode", "file_mode", "polling_interval", "working_directory")
#: Celery reads the first itself. The others are Redis's, and harmless in settings that came from there.
_OTHER_OPTIONS = ("global_keyprefix", "result_chord_ordered", "retry_policy", "visibility_timeout")


class HermesBackend(KeyValueHooks, ChordBackend):
    """Results in files, beside any broker."""

    supports_autoexpire = True
    supports_failure_expires = True
    supports_native_join = True
    supports_result_compression = True
    is_async = True

    def __init__(self, app: Any, url: str | None = None, **kwargs: Any) -> None:
        super().__init__(app=app, url=url, **kwargs)
        address, query = split_query(url or "hermes://")
        self._options = _options(app.conf, query)
        root = root_of(address, self._options.working_directory or directory_of(app))
        self._files = ResultFiles(root, self._options, self.expires)
        self._callbacks: ResultCallbacks | None = None
        # For each AsyncResult, so that a get() after one that timed out goes on from where that one was.
        self._updates: weakref.WeakKeyDictionary[Any, Updates] = weakref.WeakKeyDictionary()
        self.thread_safe = True

    def __reduce__(self, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        return super().__reduce__(args, {**(kwargs or {}), "url": self.url, "expires": self.expires})

    def as_uri(self, include_password: bool = False) -> str:
        return str(self.url)

    # Storing

    @staticmethod
    def key_t(part: Any) -> str:
        return str(bytes_to_str(part))

    def get(self, key: str) -> bytes | None:
        return self._files.get(self._files.path(key))

    def mget(self, keys: Iterable[str]) -> list[bytes | None]:
        return [self.get(key) for key in keys]

    def set(self, key: str, value: bytes | str) -> None:
        self.set_in_state(key, value, states.SUCCESS)

    def set_in_state(self, key: str, value: bytes | str, state: str) -> None:
        lifetime = self.expires
        if state == states.FAILURE:
            lifetime = self.prepare_expires(self.app.conf.get("result_failure_expires"))
        path, data = self._files.path(key), ensure_bytes(value)
        if state not in states.READY_STATES:
            note_update(self._files, path, data)
        self._files.put(path, data, lifetime)

    def delete(self, key: str) -> None:
        self._files.delete(path := self._files.path(key))
        forget_updates(self._files, path)

    def cleanup(self) -> None:
        self._files.sweep_all()

    def exception_safe_to_retry(self, exc: Exception) -> bool:
        """Under ``result_backend_always_retry``, wait for a full disk to be cleared."""
        return isinstance(exc, StoreError) and isinstance(exc.__cause__, OSError)

    # Waiting

    def add_pending_result(self, result: Any, weak: bool = False) -> Any:
        if detect_environment() != "default":
            if self._callbacks is None or self._callbacks.pid != os.getpid():
                self._callbacks = ResultCallbacks(self._new_watch())
            self._callbacks.add(self._path_of(result), result, weak=weak)
        return result

    def wait_for_pending(
        self, result: Any, callback: Any = None, propagate: bool = True, **options: Any
    ) -> Any:
        self.warn_if_eager()
        for _ in self._as_ready([result], **options):
            pass
        if result.state != states.SUCCESS and (on_interval := options.get("on_interval")):
            on_interval()  # Raises a parent's own error, which callers on Redis get in place of a ChordError.
        return result.maybe_throw(propagate=propagate, callback=callback)

    def iter_native(self, result: Any, **options: Any) -> Iterator[tuple[str, Any]]:
        self.warn_if_eager()
        members = {id(each) for each in result.results}
        for ready in self._as_ready(_leaves(result), **options):
            if id(ready) in members:
                yield ready.id, cached_meta(ready)
        # Last, since Celery collects a nested group with no timeout.
        yield from ((each.id, each.results) for each in result.results if isinstance(each, ResultSet))

    def _as_ready(
        self,
        results: Iterable[Any],
        timeout: float | None = None,
        interval: float | None = None,
        on_interval: Callable[[], object] | None = None,
        on_message: Callable[[dict[str, Any]], object] | None = None,
        **_: Any,
    ) -> Iterator[Any]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        waiting: dict[str, list[Any]] = {}
        for result in results:
            if cached_meta(result):
                yield result
            else:
                waiting.setdefault(self._path_of(result), []).append(result)
        changed, is_watching = list(waiting), False
        with contextlib.closing(self._new_watch()) as watch:
            while True:
                for path in changed:
                    if not (value := self._files.get(path)):
                        continue
                    meta = self.decode_result(value)
                    if on_message:
                        updates = self._updates.setdefault(waiting[path][0], Updates())
                        for each in updates.unseen(path, value):
                            on_message(self.decode_result(each))
                    if meta["status"] in states.READY_STATES:
                        watch.discard(path)
                        for result in waiting.pop(path):
                            deliver_meta(result, dict(meta))
                            yield result
                if not waiting:
                    return
                if is_watching and on_interval:
                    on_interval()
                if (remaining := deadline - time.monotonic()) <= 0:
                    raise exceptions.TimeoutError("The operation timed out.")
                if not is_watching:
                    is_watching = True
                    for path in waiting:
                        watch.add(path)
                changed = watch.wait(min(remaining, interval or 0.5))

    def _new_watch(self) -> Watch:
        return Watch(self._files.writer, self._options.polling_interval)

    def _path_of(self, result: Any) -> str:
        return self._files.path(self.get_key_for_task(result.id))


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, ResultSet):
        for member in result.results:
            yield from _leaves(member)
    else:
        yield result


def _options(conf: Any, query: dict[str, str]) -> FilesystemOptions:
    """Unless the backend has its own, it takes the storage options of a ``hermes://`` broker."""
    inherited: dict[str, Any] = {}
    if str(conf.broker_url).startswith("hermes://"):
        broker = split_query(conf.broker_url.partition(";")[0])[1] | conf.broker_transport_options
        inherited = {name: broker[name] for name in _STORAGE_OPTIONS if name in broker and name not in query}
    own = conf.result_backend_transport_options or {}
    return FilesystemOptions.parse(
        inherited | {name: value for name, value in own.items() if name not in _OTHER_OPTIONS}, query
    )
