"""Runs an async handler or hook on a loop that outlasts it, so that its clients can be used again."""

import asyncio
import contextlib
import functools
import inspect
import os
import threading
import types
import weakref
from collections.abc import Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from kombu.utils.compat import detect_environment

from celery_hermes.errors import HandlerFailed

_local = threading.local()


def awaited(value: Any) -> Any:
    """What the app's function gave. This goes by the value, since a decorator can hide that it is async."""
    return _run_to_end(value) if inspect.iscoroutine(value) else value


def _run_to_end(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        if detect_environment() != "default":
            return _run_in_greenlet(coroutine)
        if _has_running_loop():  # An async test or handler has emitted in eager mode.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(copy_context().run, asyncio.run, coroutine).result()
        return _run_here(coroutine)
    except asyncio.CancelledError as error:  # It is no Exception, and would end the pool's process.
        raise HandlerFailed("The handler was cancelled") from error


def _has_running_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _run_here(coroutine: Coroutine[Any, Any, Any]) -> Any:
    if getattr(_local, "pid", None) != os.getpid():
        _local.pid, _local.loop = os.getpid(), asyncio.new_event_loop()
        weakref.finalize(threading.current_thread(), _close, _local.loop, os.getpid())
    interruptions: list[BaseException] = []

    async def interruptible() -> Any:
        return await _raising(interruptions, coroutine)

    task = _local.loop.create_task(interruptible())
    while not task.done():
        try:
            _local.loop.run_until_complete(task)
        except Exception as error:
            if not task.done():  # A soft time limit struck while the loop slept. The handler is to get it.
                interruptions.append(error)
                task.cancel()
    return task.result()


@types.coroutine
def _raising(errors: list[BaseException], coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Await the coroutine. When its task is cancelled for one of ``errors``, raise that inside it."""
    step: Any = functools.partial(coroutine.send, None)
    while True:
        try:
            future = step()
        except StopIteration as stop:
            return stop.value
        try:
            step = functools.partial(coroutine.send, (yield future))
        except BaseException as error:
            step = functools.partial(coroutine.throw, errors.pop() if errors else error)


def _close(loop: asyncio.AbstractEventLoop, pid: int) -> None:
    if pid == os.getpid():
        with contextlib.suppress(RuntimeError):  # Its thread is still running at exit.
            loop.close()


def _run_in_greenlet(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Greenlets share one thread, and a thread can run only one loop."""
    future = asyncio.run_coroutine_threadsafe(coroutine, _shared_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # A time limit or a revoke has ended the wait.


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hermes-asyncio", daemon=True).start()
    return loop
