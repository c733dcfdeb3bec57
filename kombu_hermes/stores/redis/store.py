"""The Store on Hermes's Redis keys. Each change to a message is one command or one script, and so atomic."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, cast

from kombu_hermes.options import Options
from kombu_hermes.stores.base import Browser, Lines, Records, ShutdownSignal, Store
from kombu_hermes.stores.checks import Checks
from kombu_hermes.stores.redis import steps
from kombu_hermes.stores.redis.browser import RedisBrowser
from kombu_hermes.stores.redis.checks import hermes
from kombu_hermes.stores.redis.checks.server import EMPTY_NOTE
from kombu_hermes.stores.redis.client import RedisClient, decode
from kombu_hermes.stores.redis.entries import (
    SHARED_LANE,
    moment_of,
    new_token,
    to_claim,
)
from kombu_hermes.stores.redis.errors import WrongType
from kombu_hermes.stores.redis.forward_schedules import steps_for
from kombu_hermes.stores.redis.layout_guard import LayoutGuard
from kombu_hermes.stores.redis.lines import RedisLines
from kombu_hermes.stores.redis.options import RedisOptions
from kombu_hermes.stores.redis.pages import follow
from kombu_hermes.stores.redis.producer import Producer, future_due
from kombu_hermes.stores.redis.records import RedisRecords
from kombu_hermes.stores.redis.scripts import repeat_briefly
from kombu_hermes.stores.redis.shutdown import KeySignal
from kombu_hermes.stores.redis.waker import Waker
from kombu_hermes.stores.redis.writes import Write, write_many, write_one
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Capabilities, Claim, Copy, Counts, Failure, Item


class RedisStore(Store):
    """Queues in Redis: the shared ones as Hermes keeps them, and the rest in keys of our own."""

    options_class: ClassVar[type[Options]] = RedisOptions
    capabilities = Capabilities(empty_note=EMPTY_NOTE)
    batch_size: ClassVar[int] = 256

    def __init__(
        self, url: str, options: Options, client: RedisClient | None = None, waker: Waker | None = None
    ) -> None:
        """A store that keeps some of its queues here passes its own client and waker."""
        self._options = cast(RedisOptions, options)
        self._client = client or RedisClient(url, self._options)
        self._waker = waker or Waker(self._client)
        self._steps = steps.Steps(self._client, self._options)
        self._producer = Producer(self._steps)
        self._guard = LayoutGuard(self._steps)

    @property
    def records(self) -> Records:
        return RedisRecords(self._client)

    @property
    def browser(self) -> Browser:
        return RedisBrowser(self._steps)

    @property
    def lines(self) -> Lines:
        return RedisLines(self._steps)

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        return KeySignal(self._client, name)

    def connect(self) -> None:
        self._client.check()

    def checks(self, users: Sequence[str]) -> Checks:
        return hermes.checks(self._steps, self.queues)

    def close(self) -> None:
        self._waker.close()
        self._client.close()

    # Queues

    def declare(self, queue: str) -> None:
        is_shared = self._options.priority_of(queue) is not None
        if is_shared:
            self._guard.learn()
        self._steps.run(steps.DECLARE, [queue], queue)
        if is_shared and self._options.is_layout_given:
            self._guard.note(queue)

    def exists(self, queue: str) -> bool:
        listed = (b"SISMEMBER", self._steps.common.queues, queue)
        if any(self._client.pipeline([listed, (b"EXISTS", *self._steps.keys(queue))])):
            return True
        return steps_for(self._steps, queue).takes_schedule(queue) and self.counts(queue).delayed > 0

    def queues(self) -> list[str]:
        """Nothing marks a set as Hermes's, so those that only PHP has touched must be in ``priorities``."""
        names = set(map(decode, self._client.call(b"SMEMBERS", self._steps.common.queues)))
        names.update(filter(self.exists, [*self._options.shared_queues(), *self._options.forward_schedules]))
        return sorted(name for name in names if not name.startswith(TRANSIENT_PREFIX))

    def counts(self, queue: str) -> Counts:
        ready, delayed, in_flight, failed, blocked, *places = steps_for(self._steps, queue).run(
            steps.COUNTS, [queue]
        )
        moments = [moment for place in places if (moment := moment_of(place)) is not None]
        oldest = min(moments) if moments and len(moments) == len(places) else None
        return Counts(ready, delayed, in_flight, failed, oldest, blocked)

    def purge(self, queue: str) -> int:
        """In bounded steps, so that Redis serves others meanwhile."""
        total, runner = 0, steps_for(self._steps, queue)
        if runner.options.has_schedule:  # It goes first: what a worker promotes meanwhile is caught below.
            total = sum(follow(functools.partial(runner.run, steps.PURGE_SCHEDULED, [queue])))
        while True:
            count, more = self._steps.run(steps.PURGE, [queue])
            total += int(count)
            if not more:
                return total

    def delete(self, queue: str) -> None:
        self.purge(queue)
        self._steps.run(steps.DELETE, [queue], queue)
        if not queue.startswith(TRANSIENT_PREFIX):
            self._guard.forget(queue)

    # Producing

    def write_for(self, queue: str, item: Item) -> Write:
        if self._options.priority_of(queue) is not None:
            self._guard.check(queue)
        return self._producer.write_for(queue, item)

    def put(self, queue: str, item: Item) -> None:
        try:
            write_one(self._client, self.write_for(queue, item))
        except WrongType as error:
            self._guard.learn()
            raise self._steps.explain(error, [queue]) from error

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        try:
            write_many(self._client, itertools.starmap(self.write_for, entries), on_stored)
        except WrongType as error:
            self._guard.learn()
            raise self._steps.explain(error, list(dict(entries))) from error

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        entry = self._producer.entry(queue, item)
        self._steps.run(steps.PUT_FAILED, [queue], queue, new_token(), entry, failure.to_bytes())

    # Consuming

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        if limit < 1 or not queues or not (fresh or self._waker.is_stirred(queues)):
            return []
        holder = self._waker.holder_for(queues[0])
        batch = b"%b-%b" % (holder, new_token()) if holder else new_token()
        # Lua passes a whole batch to one command, and its stack is small.
        arguments = (min(limit, 1000), batch, self._options.lease_seconds)
        look = functools.partial(self._waker.look, queues)
        due_in, *taken = self._steps.run(steps.CLAIM, queues, *arguments, by=look)
        claims = [
            to_claim(queue, b"%b.%d" % (batch, number), entry)
            for queue, entries in zip(queues, taken, strict=True)
            for number, entry in enumerate(entries, 1)
        ]
        if due_in:
            self._waker.rest(queues, due_in / 1000, found=bool(claims))
        return claims

    def ack(self, claim: Claim) -> None:
        keys = self._steps.keys(claim.queue)
        self._client.run(steps.ACK, (keys.claims, keys.leases), (claim.handle,))

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        self._steps.run(steps.RELEASE, [claim.queue], claim.handle, int(crashed))

    def fail(self, claim: Claim, failure: Failure) -> None:
        self._steps.run(steps.FAIL, [claim.queue], claim.handle, failure.to_bytes())

    def forward(self, claim: Claim, queue: str) -> None:
        if self._options.priority_of(queue) is None:
            self._guard.note(queue)
        self._steps.run(
            steps.FORWARD, [claim.queue, queue], claim.handle, queue, self._producer.place(SHARED_LANE)
        )

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        arguments: list[bytes] = []
        for each in copies:
            due = None if each.failure else future_due(each.item)
            arguments += (
                self._producer.entry(claim.queue, each.item, due, each.crashes),
                b"" if due is None else b"%r" % due,
                each.failure.to_bytes() if each.failure else b"",
            )
        self._steps.run(steps.REPLACE, [claim.queue], claim.handle, *arguments)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        tokens = defaultdict(list)
        for claim in claims:
            tokens[claim.queue].append(claim.handle)
        lost = {
            (queue, token)
            for queue, held in tokens.items()
            for token in self._steps.run(steps.RENEW, [queue], self._options.lease_seconds, *held)
        }
        return [claim for claim in claims if (claim.queue, claim.handle) in lost]

    def maintain(self, queues: Sequence[str]) -> None:
        if queues:
            repeat_briefly(lambda: self._steps.run(steps.MAINTAIN, queues))

    # Waking

    def watch(self, queue: str) -> None:
        keys = self._steps.keys(queue)
        watched = [keys.shared, keys.ordered, keys.delayed, keys.scheduled]
        if self._steps.takes_schedule(queue):
            watched.append(self._steps.common.schedule)
        self._waker.watch(queue, watched)

    def unwatch(self, queue: str) -> None:
        self._waker.unwatch(queue)

    def fileno(self) -> int | None:
        return self._waker.fileno()

    def refresh(self) -> None:
        self._waker.refresh()

    def empty_until(self) -> Mapping[str, float]:
        return self._waker.empty_until()

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return self._waker.idle_seconds(queues)
