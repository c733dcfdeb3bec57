"""Settles the messages that a connection to RabbitMQ has received."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import amqp

from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores.amqp.confirms import QueueFull
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import Claim, Copy, Item
from kombu_hermes.transport.consumer.settlements import ACK, RELEASE, Settlement
from kombu_hermes.transport.consumer.waiter import Waiter

RETRY_SECONDS = 1.0
#: How long a refused move keeps its place in the prefetch, if no task has run for it.
BRIEF_HOLD_SECONDS = 5.0
#: The same for a task that would run again. RabbitMQ closes a channel that holds a message for 30 minutes.
LONG_HOLD_SECONDS = 600.0
#: How long a paused consumer keeps a message from the others.
PARKED_SECONDS = 60.0


@dataclass(frozen=True)
class Postpone:
    """Move a message that came early to the delay queues."""

    due: float

    def apply(self, store: Store, claim: Claim) -> None:
        store.replace(claim, [Copy(Item(claim.body, self.due, self.due, lane=claim.handle.lane))])


@dataclass
class Move:
    """A settlement that is still to be applied."""

    claim: Claim
    settlement: Settlement
    #: After this long, the message goes to the back of its queue in place of the settlement.
    hold_seconds: float
    #: Hands the consumer what the settlement would put in the claim's own queue. False if it cannot.
    deliver_here: Callable[[], bool] = lambda: False
    #: Its consumer is paused, so it is tried only once ``hold_seconds`` have passed.
    is_parked: bool = False
    since: float = field(default_factory=time.monotonic)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self.since + self.hold_seconds


class _Round:
    """One try at several settlements. It asks a full queue once, and a server that is down once."""

    def __init__(self, store: AmqpStore, errors: ErrorLog) -> None:
        self._store = store
        self._errors = errors
        self._refusals: dict[tuple[str, type], StoreError] = {}
        self.outage: StoreError | None = None

    def attempt(self, claim: Claim, settlement: Settlement) -> StoreError | None:
        """Returns the refusal, if there is one."""
        if not claim.handle.is_open:
            return None
        if settlement == ACK:  # This alone needs no second connection.
            with contextlib.suppress(amqp.ConnectionError, OSError):  # RabbitMQ takes the message back.
                claim.handle.inbox.ack(claim.handle)
            return None
        kind = claim.queue, type(settlement)
        if known := self.outage or self._refusals.get(kind):
            return known
        try:
            settlement.apply(self._store, claim)
        except StoreError as error:
            self._errors.log(error)
            self._refusals[kind] = error
            if isinstance(error, StoreUnavailable) and not isinstance(error, QueueFull):
                self.outage = error
            return error
        return None


class Settler:
    """Moves messages through the store's connection, since a confirm awaited on kombu's takes in deliveries.

    A move that RabbitMQ refuses is tried again, and its message stays unacked meanwhile. A requeue would
    bring it straight back, and a quorum queue drops a message after a few requeues.
    """

    def __init__(self, store: AmqpStore) -> None:
        self._store = store
        self._errors = ErrorLog()
        self._from_other_threads: deque[Move] = deque()
        self._waiting: deque[Move] = deque()
        self._retry_at: float | None = None
        self._is_down = False
        self._hub: Any = None
        self._loop_thread: int | None = None
        self._waiter: Waiter | None = None

    def attach(self, hub: Any) -> None:
        """From now on only the event loop's thread writes to the connection, which has no lock."""
        self.detach()
        self._hub, self._loop_thread = hub, threading.get_ident()
        # The hub's call_soon does not wake it, and a full prefetch would wait for its next timer.
        self._waiter = waiter = Waiter().opened()
        hub.add_reader(waiter.fileno(), self._on_wakeup, waiter)

    def detach(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None:
            self._hub.remove(waiter.fileno())
            waiter.close()

    def settle(self, move: Move) -> None:
        if self._hub is None or threading.get_ident() == self._loop_thread:
            self._start(move)
            return
        self._from_other_threads.append(move)
        if waiter := self._waiter:
            waiter.wake()

    def retry_if_due(self) -> bool:
        """Returns whether a message was handed to a consumer."""
        return self._retry_at is not None and time.monotonic() >= self._retry_at and self.retry()

    def retry(self) -> bool:
        self._retry_at = None
        attempts, has_delivered = _Round(self._store, self._errors), False
        try:
            for move in self._take_waiting():
                if move.is_parked and not move.is_overdue:
                    refusal, may_deliver = None, True
                elif (refusal := attempts.attempt(move.claim, move.settlement)) is None:
                    continue
                else:
                    # If every message in the prefetch waited for room in its own queue, none would come.
                    may_deliver = isinstance(refusal, QueueFull)
                if may_deliver and move.deliver_here():
                    has_delivered = True
                elif not (refusal and move.is_overdue) or attempts.attempt(move.claim, RELEASE):
                    self._waiting.append(move)
        finally:
            self._is_down = attempts.outage is not None
            self._schedule_retry()
        return has_delivered

    def finish(self, claims: Iterable[Claim], settlement: Settlement) -> None:
        """Give each move a last try, and settle the claims that are left. RabbitMQ returns what remains."""
        attempts = _Round(self._store, self._errors)
        while self._from_other_threads:
            self._waiting.append(self._from_other_threads.popleft())
        for move in self._take_waiting():
            if move.is_parked or attempts.attempt(move.claim, move.settlement):
                self._waiting.append(move)
        for claim in claims:
            attempts.attempt(claim, settlement)
        self._schedule_retry()

    def _on_wakeup(self, waiter: Waiter) -> None:
        waiter.clear()
        while self._from_other_threads:
            self._start(self._from_other_threads.popleft())

    def _start(self, move: Move) -> None:
        # During an outage only the retries ask the server, or each message would cost a timeout.
        if not (move.is_parked or (self._is_down and move.settlement != ACK)):
            attempts = _Round(self._store, self._errors)
            if attempts.attempt(move.claim, move.settlement) is None:
                return
            self._is_down = attempts.outage is not None
        self._waiting.append(move)
        self._schedule_retry()

    def _take_waiting(self) -> Iterable[Move]:
        """One at a time, since a consumer that is handed a message may raise, or close its channel."""
        for _ in range(len(self._waiting)):
            if self._waiting and (move := self._waiting.popleft()).claim.handle.is_open:
                yield move

    def _schedule_retry(self) -> None:
        if self._waiting and self._retry_at is None:
            self._retry_at = due = time.monotonic() + RETRY_SECONDS
            if self._hub is not None:
                self._hub.call_later(RETRY_SECONDS, lambda: self._retry_at == due and self.retry())
