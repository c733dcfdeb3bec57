"""Knows which queues are worth a look, and wakes the consumer when one becomes so."""

import contextlib
import functools
import itertools
import logging
import math
import os
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import redis

from kombu_hermes import native
from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.redis.client import Command, RedisClient, evaluate
from kombu_hermes.stores.redis.errors import translate
from kombu_hermes.stores.redis.presence import channel_of, new_holder
from kombu_hermes.stores.redis.scripts import HORIZON, Script
from kombu_hermes.stores.redis.tracking import Tracking, TrackingRefused

logger = logging.getLogger("kombu_hermes")

#: Redis says nothing when it drops the reader, and with it the tracking. Only a look, at any queue, shows it.
LONGEST_TRACKED_SLEEP = 5.0
SHORTEST_POLL = 0.005
ASK_AGAIN_AFTER = 60.0

_NO_TRACKING = (
    "Redis at %s refuses CLIENT TRACKING, so idle queues are polled, a message can wait up to "
    "polling_interval, and a task that holds the GIL for 15 seconds may run twice: %s"
)
_NO_PRESENCE = (
    "Redis at %s hides whether this worker is connected, so a task that holds the GIL for 15 seconds may "
    "run twice. Allow &kombu_hermes:* and +pubsub|numsub, or set visibility_timeout: %s"
)


@dataclass(slots=True)
class _Watch:
    """The keys of one watched queue, and how often it is polled."""

    keys: Sequence[bytes]
    poll: float = SHORTEST_POLL


class Waker:
    """For the one consuming thread. Stores that share a client share its waker too. A claim goes::

    if fresh or waker.is_stirred(queues):
        reply = waker.look(queues, script, keys, arguments)
        if nothing is left:
            waker.rest(queues, seconds until the next one is due, found=whether it took any)
    """

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._watches: dict[str, _Watch] = {}
        self._queues_by_key: dict[bytes, str] = {}
        self._empty_until: dict[str, float] = {}
        self._holder = new_holder()
        self._shows_presence = client.options.spares_stalled_workers
        self._check_at = math.inf
        self._tracking: Tracking | None = None
        self._ask_at = 0.0
        # The newest is the listener's. The one before stays open, so that an event loop can still
        # unregister it, and never mistakes a new socket for an old one of the same number.
        self._descriptors: list[int] = []
        _WAKERS.add(self)

    def watch(self, queue: str, keys: Sequence[bytes]) -> None:
        """A change to any of these keys stirs the queue. No I/O."""
        self._watches[queue] = _Watch(keys)
        self._queues_by_key.update(dict.fromkeys(keys, queue))
        self._empty_until.pop(queue, None)

    def unwatch(self, queue: str) -> None:
        for key in watch.keys if (watch := self._watches.pop(queue, None)) else ():
            self._queues_by_key.pop(key, None)
        self._empty_until.pop(queue, None)

    def holder_for(self, queue: str) -> bytes:
        """What the tokens of the next look start with, or nothing if they get no grace: see presence.py."""
        return self._holder if self._shows_presence and queue in self._watches else b""

    def fileno(self) -> int | None:
        return self._descriptors[-1] if self._tracking else None

    def refresh(self) -> None:
        if self._tracking is None:
            return
        try:
            changed = self._tracking.changes()
        except redis.RedisError:
            self._lose_tracking()  # The next look connects again, or says why it cannot.
            return
        for key in self._queues_by_key if changed is None else changed:
            if key in self._queues_by_key:
                self._empty_until.pop(self._queues_by_key[key], None)

    def empty_until(self) -> Mapping[str, float]:
        return self._empty_until if time.monotonic() < self._check_at else {}

    def is_stirred(self, queues: Sequence[str]) -> bool:
        """Whether any of these queues may hold a due message. One that is not watched always may."""
        return self._quiet_until(queues) <= time.monotonic()

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return min(max(self._quiet_until(queues) - time.monotonic(), 0.0), self._longest_sleep())

    def look(self, queues: Sequence[str], script: Script, keys: Command, arguments: Command) -> Any:
        """Run a script as ``Client.run`` does. The next change to each key that it reads last is reported."""
        try:
            return self._look(queues, script, keys, arguments)
        except StoreUnavailable:
            # The script may have claimed messages whose reply was lost. A new holder's name disowns them.
            self._lose_tracking()
            self._holder = new_holder()
            raise

    def _look(self, queues: Sequence[str], script: Script, keys: Command, arguments: Command) -> Any:
        is_watched = False
        for queue in queues:
            self._empty_until.pop(queue, None)
            is_watched = is_watched or queue in self._watches
        try:
            if is_watched and (tracking := self._tracking or self._start_tracking()):
                self._check_at = time.monotonic() + LONGEST_TRACKED_SLEEP
                try:
                    return evaluate(tracking.reader, script, keys, arguments)
                except (redis.ConnectionError, redis.ReadOnlyError):
                    self._lose_tracking()
                    script = script.resent
                except redis.ResponseError:
                    raise
                except BaseException:
                    self._lose_tracking()
                    raise
        except redis.RedisError as error:
            raise translate(error, self._client.endpoint) from error
        return self._client.run(script, keys, arguments)

    def rest(self, queues: Sequence[str], due_in: float | None = None, *, found: bool = False) -> None:
        """The last look left these queues empty, but for a message that is due in ``due_in`` seconds."""
        now = time.monotonic()
        for queue in queues:
            if watch := self._watches.get(queue):
                watch.poll = SHORTEST_POLL if found else min(watch.poll * 2, self._longest_sleep())
                sleep = HORIZON if self._tracking else watch.poll
                # If tracking was lost and not refused, the next look comes at once, and restores it.
                if self._tracking or now < self._ask_at:
                    self._empty_until[queue] = now + (sleep if due_in is None else min(sleep, due_in))

    def close(self) -> None:
        self._lose_tracking()
        self._holder = new_holder()
        while self._descriptors:
            with contextlib.suppress(OSError):
                os.close(self._descriptors.pop())

    def _longest_sleep(self) -> float:
        return LONGEST_TRACKED_SLEEP if self._tracking else self._client.options.polling_interval

    def _quiet_until(self, queues: Sequence[str]) -> float:
        moments = map(self._empty_until.get, queues, itertools.repeat(0.0))
        return min(self._check_at, min(moments, default=math.inf))

    def _start_tracking(self) -> Tracking | None:
        if time.monotonic() < self._ask_at:
            return None
        try:
            self._tracking = Tracking(self._client.endpoint, self._client.options.health_check_interval)
        except TrackingRefused as refusal:
            self._client.check()  # If the server went away just then, it refused nothing.
            self._ask_at = time.monotonic() + ASK_AGAIN_AFTER
            self._shows_presence = False
            _say_once(_NO_TRACKING, str(self._client.endpoint), str(refusal).partition(", with args")[0])
            return None
        self._shows_presence = self._client.options.spares_stalled_workers and self._show(self._tracking)
        self._descriptors.append(self._tracking.duplicate_descriptor())
        if len(self._descriptors) > 2:
            os.close(self._descriptors.pop(0))
        return self._tracking

    def _show(self, tracking: Tracking) -> bool:
        try:
            tracking.show_presence(channel_of(self._holder))
        except redis.ResponseError as refusal:
            reason = str(refusal).partition(", with args")[0].replace(self._holder.decode(), "")
            _say_once(_NO_PRESENCE, str(self._client.endpoint), reason)
            return False
        except BaseException:
            self._lose_tracking()
            raise
        return True

    def _lose_tracking(self) -> None:
        self._check_at = math.inf
        if self._tracking:
            self._tracking.close()
            self._tracking = None
        self._empty_until.clear()


@functools.cache
def _say_once(text: str, where: str, reason: str) -> None:
    logger.warning(text, where, reason)


def _close_all() -> None:
    """A child that kept the listener open would make its killed parent look alive."""
    for waker in list(_WAKERS):
        waker.close()


_WAKERS: weakref.WeakSet[Waker] = weakref.WeakSet()
native.register_at_fork(after_in_child=_close_all)
