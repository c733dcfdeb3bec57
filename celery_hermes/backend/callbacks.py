"""``AsyncResult.then`` under gevent and eventlet, where Celery calls back without a ``get()``."""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from celery_hermes.backend.watching import Watch

logger = logging.getLogger("celery_hermes")

_TIDY_SECONDS = 1.0


class ResultCallbacks:
    """One greenlet follows every result with a callback. It switches only to wait, so needs no lock."""

    def __init__(self, watch: Watch) -> None:
        self.pid = os.getpid()
        self._watch = watch
        self._results: dict[str, list[Callable[[], Any]]] = {}
        self._is_running = False

    def add(self, path: str, result: Any, *, weak: bool) -> None:
        self._results.setdefault(path, []).append(weakref.ref(result) if weak else lambda: result)
        self._watch.add(path)
        if not self._is_running:
            self._is_running = True
            threading.Thread(target=self._run, name="hermes-callbacks", daemon=True).start()

    def _run(self) -> None:
        while self._results and self.pid == os.getpid():
            for path in self._watch.wait(_TIDY_SECONDS):
                references = self._results.pop(path, [])
                if waiting := [each for each in references if not _is_settled(each())]:
                    self._results.setdefault(path, []).extend(waiting)
                elif path not in self._results:
                    self._watch.discard(path)
        self._is_running = False


def _is_settled(result: Any) -> bool:
    try:
        return result is None or bool(result.ready())  # ready() calls the callbacks.
    except Exception:
        logger.exception("Cannot call back for the result %r", result.id)
        return True
