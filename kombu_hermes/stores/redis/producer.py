"""Decides in which key a new message goes."""

import time

from kombu_hermes.stores.redis import steps
from kombu_hermes.stores.redis.client import Argument
from kombu_hermes.stores.redis.entries import SHARED_LANE, join, new_place
from kombu_hermes.stores.redis.writes import Write
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Item

_LANES = [b"%d" % lane for lane in range(10)]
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

    def place(self, lane: bytes, due: float | None = None) -> bytes:
        if due is None and lane == SHARED_LANE and self._options.has_schedule:
            due = time.time()  # efabrica scores a ready message so, and a lower score would overtake it.
        return new_place(lane, due)

    def entry(self, queue: str, item: Item, due: float | None = None, crashes: int = 0) -> bytes:
        lane = self.lane(queue, item)
        return join(self.place(lane, due), lane, item.body, crashes)

    def write_for(self, queue: str, item: Item) -> Write:
        """The usual cases go without a script, which would double the cost."""
        options, due, body = self._options, future_due(item), item.body
        keys = self._steps.keys(queue)
        if options.priority_of(queue) is None:
            if due or queue.startswith(TRANSIENT_PREFIX):
                return self._entry_write(queue, item, due, waits_with_us=bool(due))
            lane, listing = _LANES[item.lane], (b"SADD", self._steps.common.queues, queue)
            tail = (_SCORES[item.lane], join(new_place(lane), lane, body))
            return Write((b"ZADD", keys.ordered), tail, len(body), None, listing)
        if due and item.portable and options.has_schedule:
            return Write(self._head(steps.PUT_SCHEDULED, queue), (body, due), len(body), steps.PUT_SCHEDULED)
        waits_with_us = bool(due) and not (item.portable and options.layout == "zset")
        if waits_with_us or options.stats_key:
            return self._entry_write(queue, item, due, waits_with_us=waits_with_us)
        if options.layout == "zset":
            return Write((b"ZADD", keys.shared), (self.place(SHARED_LANE, due), body), len(body))
        return Write((b"SADD" if options.layout == "set" else b"RPUSH", keys.shared), (body,), len(body))

    def _entry_write(self, queue: str, item: Item, due: float | None, *, waits_with_us: bool) -> Write:
        # A worker that cannot greet the others does not start, and so could not drain a full Redis.
        urgent = queue.startswith(TRANSIENT_PREFIX)
        tail = (self.entry(queue, item, due), repr(due) if waits_with_us else b"")
        return Write(self._head(steps.PUT, queue, queue, int(urgent)), tail, len(item.body), steps.PUT)

    def _head(self, step: steps.Step, queue: str, *arguments: Argument) -> tuple[Argument, ...]:
        keys, leading = self._steps.inputs(step, [queue], *arguments)
        return (len(keys), *keys, *leading)
