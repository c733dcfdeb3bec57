"""Picks PHP's messages out of the shared queues, so that they never wait for Python's backlog."""

import contextlib
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from celery_hermes.worker.forwarding import is_left_to_php
from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import SerializeError, StoreError
from kombu_hermes.formats.base import Envelope
from kombu_hermes.stores.values import Claim, Stored
from kombu_hermes.transport.consumer.lease_thread import LeaseThread

logger = logging.getLogger("celery_hermes")

_TICK_SECONDS = 0.2
#: A scan has no order, so this many finds are sorted at a time.
_BATCH = 1000
#: A queue rests for this many times the CPU time of a scan, so a long backlog takes a quarter of a core.
_REST = 3


class Forwarder:
    """A native thread with a store of its own. It claims only what it forwards, and leaves the rest lying."""

    def __init__(
        self,
        connected: Broker,
        tasks: Mapping[str, Any],
        targets: Callable[[], dict[str, str]],
        on_forwarded: Callable[[Envelope, str], None],
    ) -> None:
        """``targets`` maps each queue that the worker takes from now to PHP's queue, highest first."""
        self._broker = Broker(connected.url, connected.given_options)
        self._tasks = tasks
        self._targets = targets
        self._on_forwarded = on_forwarded
        self._seen: defaultdict[str, set[int]] = defaultdict(set)
        self._scans: dict[str, Iterator[tuple[Stored, Envelope]]] = {}
        self._cost: defaultdict[str, float] = defaultdict(float)
        self._scan_at: defaultdict[str, float] = defaultdict(float)
        #: The store refused to move it. Nobody renews this claim, so it has to go back.
        self._stranded: Claim | None = None
        self._errors = ErrorLog()
        self._is_closed = False
        self._thread = LeaseThread(self._tick, _TICK_SECONDS, self._broker.close)

    def close(self) -> None:
        self._is_closed = True
        self._thread.stop()

    def _tick(self) -> None:
        try:
            self._release_stranded()
            # After each full batch the higher queues have their turn again.
            while targets := self._open_targets():
                if not any(self._forward_batch(queue, target) for queue, target in targets.items()):
                    return
        except Exception as error:
            self._scans.clear()
            self._seen.clear()  # It may name a message that was not moved.
            if isinstance(error, StoreError):
                self._errors.log(error)
            else:
                logger.exception("Forwarding met an error, and carries on")
            with contextlib.suppress(StoreError):  # The next tick tries again.
                self._release_stranded()

    def _release_stranded(self) -> None:
        if self._stranded:
            self._broker.store.release(self._stranded)
            self._stranded = None

    def _open_targets(self) -> dict[str, str]:
        targets = {} if self._is_closed else self._targets()
        paused = self._broker.store.paused(list(targets)) if targets else ()
        return {queue: target for queue, target in targets.items() if queue not in paused}

    def _forward_batch(self, queue: str, target: str) -> bool:
        """Return whether the queue's scan has more to give."""
        if queue not in self._scans:
            if time.monotonic() < self._scan_at[queue]:
                return False
            self._scans[queue] = self._find(queue)
        started = time.thread_time()
        found = list(itertools.islice(self._scans[queue], _BATCH))
        cost = time.thread_time() - started
        for stored, envelope in sorted(found, key=lambda each: _ready_at(each[1])):
            if claim := self._broker.browser.seize(stored):
                self._stranded = claim
                self._broker.store.forward(claim, target)
                self._stranded = None
                self._on_forwarded(envelope, queue)
        if len(found) < _BATCH:
            del self._scans[queue]
            # A scan that had many new messages to read says nothing about the next one.
            self._scan_at[queue] = time.monotonic() + _REST * min(cost, self._cost[queue])
            self._cost[queue] = cost
        return queue in self._scans

    def _find(self, queue: str) -> Iterator[tuple[Stored, Envelope]]:
        for stored in self._broker.browser.scan_unseen(queue, self._seen[queue]):
            if self._is_closed:
                return
            try:
                envelope = self._broker.unpack(stored)
            except SerializeError:  # The consumer moves it to failed.
                continue
            if is_left_to_php(self._tasks, envelope):
                yield stored, envelope


def _ready_at(envelope: Envelope) -> float:
    return max(envelope.message.created, envelope.message.execute_at or 0)
