"""Keeps a new pool process from waiting for ever on a lock that a thread held at the fork."""

import functools
import io
import logging
import sys
import time
from collections.abc import Callable

from celery_hermes.patches.kombu import cached_properties, renew_locks
from kombu_hermes import native

#: Imports and connections take locks, but are soon over. A longer ending must not hold up the event loop.
_WAIT_SECONDS = 0.5

_wait_until: dict[object, float] = {}
_properties: list[object] = []


@functools.cache
def guard_forks() -> None:
    native.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)


def delay_forks() -> Callable[..., object]:
    """Have a fork wait a little for some work. Returns what to call when that work is done."""
    work = object()
    _wait_until[work] = time.monotonic() + _WAIT_SECONDS
    return lambda *_: _wait_until.pop(work, None)


def _before_fork() -> None:
    for work, until in _wait_until.copy().items():
        while work in _wait_until and time.monotonic() < until:
            time.sleep(0.005)
    # A search in the child would copy the memory that it shares with its parent.
    _properties[:] = cached_properties()


def _after_fork_in_child() -> None:
    _wait_until.clear()
    renew_locks(_properties)
    for buffer in _log_buffers():
        # This renews the buffer's lock, and drops the text in it, which the parent will write.
        io.BufferedWriter.__init__(buffer, buffer.raw)


def _log_buffers() -> list[io.BufferedWriter]:
    """Python renews the lock of each log handler after a fork, but not that of its file."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [handler for each in loggers for handler in getattr(each, "handlers", ())]
    streams = [sys.__stdout__, sys.__stderr__, *(getattr(each, "stream", None) for each in handlers)]
    buffers = [each.buffer for each in streams if isinstance(each, io.TextIOWrapper)]
    return [each for each in buffers if isinstance(each, io.BufferedWriter) and not each.closed]
