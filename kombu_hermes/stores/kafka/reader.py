"""Reads one queue's topic in the background, so that no task is too long for max.poll.interval.ms."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from kombu_hermes import native
from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores.kafka.loop import Loop
from kombu_hermes.stores.kafka.member import Member, Taken

_POLL_SECONDS = 0.02
#: The longest that an ack stays uncommitted.
_ACK_SECONDS = 0.1
#: The longest that a caller waits for a commit. The event loop and all greenlets wait with it.
_COMMIT_SECONDS = 2.0
#: Leaving starts a rebalance, so a stopping worker's other readers get this long to commit first.
_LINGER_SECONDS = 1.0


class Reader:
    """A member with a thread that polls and commits. Any thread may call it."""

    def __init__(self, member: Member, wake: Callable[[], None]) -> None:
        self.member = member
        self._wake = wake
        self._queue_class = native.original("queue", "SimpleQueue")
        self._empty = native.original("queue", "Empty")
        self._waiting = self._queue_class()  # For each caller that waits for a commit, where to answer.
        self._can_commit = True
        self._refusal: StoreError | None = None
        self._lock = native.lock()
        self._is_wanted, self._is_ending = True, False
        self._commit_at = self._leave_at = 0.0
        self.loop = Loop(self._step, member.close)

    def take(self, limit: int) -> list[Taken]:
        """A record is noted as held before it is handed out, so that a crash is counted against it."""
        if refusal := self._refusal:
            self._refusal = None
            raise refusal
        taken = self.member.take(limit) if self._is_ready else []
        if taken and not self.commit():
            for each in taken:
                self.member.settle(each, finished=False)
            return []
        return taken

    def settle(self, taken: Taken, *, finished: bool, crashed: bool = False) -> None:
        """The usual ack is committed a moment later. The rest cannot wait for a crash or a rebalance."""
        self.member.settle(taken, finished=finished, crashed=crashed)
        if taken.crashes or not finished or not self._is_wanted:
            self.commit()
        if not self._is_ending:
            self._wake()  # The record, or those that waited behind it, can be taken now.

    def has_read(self, ends: dict[int, int]) -> bool:
        return self._can_commit and self.member.has_read(ends)

    def keep(self) -> bool:
        """Undo ``retire``. False if it is too late."""
        with self._lock:
            self._is_wanted = True
            return not self._is_ending

    def retire(self) -> None:
        """Leave the group once nothing is held, so that others get the partitions."""
        self._is_wanted = False

    def stop(self) -> None:
        self._is_ending = True

    @property
    def _is_ready(self) -> bool:
        return self._can_commit and self.member.has_joined and not self._is_ending

    def commit(self) -> bool:
        """Have the thread commit now, and say whether it did so in time."""
        if not self._is_ready:
            return False
        self._waiting.put(answer := self._queue_class())
        try:
            return bool(answer.get(timeout=_COMMIT_SECONDS))
        except self._empty:
            self._can_commit = False
            return False

    def _step(self) -> bool:
        with self._lock:
            if self._is_wanted or self.member.holds_any():
                self._leave_at = time.monotonic() + _LINGER_SECONDS
            if self._is_ending or time.monotonic() >= self._leave_at:
                self._is_ending = True
                return False
        try:
            # The binding lets one thread at a time use a consumer, and a waiting poll cannot be woken.
            has_news = self.member.poll(0)
            if has_news:
                self._wake()
            answers = self._wait_for_callers(0 if has_news else _POLL_SECONDS)
            if answers or time.monotonic() >= self._commit_at:
                self._commit_for(answers)
        except StoreUnavailable:
            raise
        except StoreError as error:
            self._refusal = error
            self._wake()
            raise
        return True

    def _wait_for_callers(self, seconds: float) -> list[Any]:
        answers: list[Any] = []
        with contextlib.suppress(self._empty):
            while True:
                answers.append(self._waiting.get(timeout=0 if answers else seconds))
        return answers

    def _commit_for(self, answers: list[Any]) -> None:
        has_committed = False
        try:
            with contextlib.suppress(StoreUnavailable):  # librdkafka logs a rebalance or an outage.
                self.member.commit()
                has_committed = True
        finally:
            could_commit, self._can_commit = self._can_commit, has_committed
            self._commit_at = time.monotonic() + _ACK_SECONDS
            for answer in answers:
                answer.put(has_committed)
        if has_committed and not could_commit:
            self._wake()
