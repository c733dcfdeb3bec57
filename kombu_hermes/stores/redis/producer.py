"""Decides in which key a new message goes."""

import time

from kombu_hermes.stores.redis import steps
from kombu_hermes.stores.redis.client import Argument
from kombu_hermes.stores.redis.entries import SHARED_LANE, new_entry, new_place
from kombu_hermes.stores.redis.scripts import Script
from kombu_hermes.stores.redis.writes import Write
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Item

_SCORES = [b"%d" % -lane for lane in range(10)]


def future_due(item: Item) -> float | None:
    return item.execute_at if item.execute_at is not None and item.execute_at > time.time() else None


class Producer:
    """Turns an item into the command that stores it."""

    def __init__(self, runner: steps.Steps) -> None:
        self._steps = runner
        self._options = runner.options

    def lane(self, queue: str, item: Item) -> bytes:
        return b"%d" % item.lane if self._options.priority_of(queue) is None else SHARED_LANE

    def write_for(self, queue: str, item: Item) -> Write:
        due, lane, body = future_due(item), self.lane(queue, item), item.body
        keys = self._steps.keys(queue)
        # The usual cases go without a script, which would double the cost.
        if lane != SHARED_LANE and not due and not queue.startswith(TRANSIENT_PREFIX):
            listing = (b"SADD", self._steps.common.queues, queue)
            tail = (_SCORES[item.lane], new_entry(lane, body))
            return Write((b"ZADD", keys.ordered), tail, len(body), None, listing)
        if lane != SHARED_LANE or self._options.stats_key or (due and not item.portable):
            return self._entry_write(queue, lane, item, due)
        if self._options.layout == "zset":
            return Write((b"ZADD", keys.shared), (new_place(lane, due), body), len(body))
        if due:
            return Write(self._head(steps.PUT_SCHEDULED, queue), (body, due), len(body), steps.PUT_SCHEDULED)
        return Write((b"SADD", keys.shared), (body,), len(body))

    def _entry_write(self, queue: str, lane: bytes, item: Item, due: float | None) -> Write:
        waits_with_us = due is not None and not (lane == SHARED_LANE and item.portable)
        # A worker that cannot greet the others does not start, and so could not drain a full Redis.
        urgent = queue.startswith(TRANSIENT_PREFIX)
        tail = (new_entry(lane, item.body, due), repr(due) if waits_with_us else b"")
        return Write(self._head(steps.PUT, queue, queue, int(urgent)), tail, len(item.body), steps.PUT)

    def _head(self, step: Script, queue: str, *arguments: Argument) -> tuple[Argument, ...]:
        keys, leading = self._steps.inputs([queue], *arguments)
        return (len(keys), *keys, *leading)
