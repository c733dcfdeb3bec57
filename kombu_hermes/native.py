"""Real threads and locks, also where gevent or eventlet has replaced them, and forks."""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any


def original(module: str, name: str) -> Any:
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched(module):
        return gevent.get_original(module, name)
    if eventlet := sys.modules.get("eventlet.patcher"):
        return getattr(eventlet.original(module), name)
    return getattr(importlib.import_module(module), name)


def has_green_threads() -> bool:
    """Whether a new thread would be a greenlet."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    return bool(
        (gevent and gevent.is_module_patched("threading"))
        or (eventlet and eventlet.is_monkey_patched("thread"))
    )


def register_at_fork(**callbacks: Callable[[], object]) -> None:
    """As in ``os``. Windows has no fork, and so nothing to register."""
    if sys.platform != "win32":
        os.register_at_fork(**callbacks)


def lock() -> threading.Lock:
    """Hold it only around code that never yields to another greenlet."""
    return _allocate_lock()  # type: ignore[no-any-return]


_allocate_lock = original("_thread", "allocate_lock")
