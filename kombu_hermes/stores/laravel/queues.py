"""The queue verbs, on the keys that Laravel shares."""

from collections import defaultdict
from collections.abc import Sequence

from kombu_hermes.formats.laravel import fell_due
from kombu_hermes.stores.laravel import marks, reservations, steps
from kombu_hermes.stores.laravel.failures import IN_HASH, Failures
from kombu_hermes.stores.laravel.horizon import Horizon
from kombu_hermes.stores.laravel.keys import KeyMap, is_queue_name
from kombu_hermes.stores.redis.client import Argument, RedisClient, decode
from kombu_hermes.stores.redis.scripts import repeat_briefly
from kombu_hermes.stores.redis.waker import Waker
from kombu_hermes.stores.redis.writes import Write, in_chunks, write_one
from kombu_hermes.stores.values import Claim, Copy, Counts, Failure, Item


class LaravelQueues:
    """Laravel's own queues. Each change is one script or command, so a crash leaves a job in one place.

    A row of failed_jobs is written before the job leaves Redis, so there a crash leaves it in both.
    """

    def __init__(
        self, client: RedisClient, waker: Waker, keys: KeyMap, failures: Failures, horizon: Horizon
    ) -> None:
        self._failures = failures
        self._table = failures.table
        self._horizon = horizon
        self._client = client
        self._options = client.options
        self._waker = waker
        self._keys = keys

    def declare(self, queue: str) -> None:
        self._client.run(steps.DECLARE, (*self._keys.of(queue), self._keys.declared), (queue,))

    def exists(self, queue: str) -> bool:
        questions = [(b"SISMEMBER", self._keys.declared, queue), (b"EXISTS", *self._keys.of(queue))]
        return any(self._client.pipeline(questions)) or bool(self._table and self._table.count(queue))

    def queues(self) -> list[str]:
        found: set[str | None] = set(map(decode, self._client.call(b"SMEMBERS", self._keys.declared)))
        found.update(name for name in (self._table.queues() if self._table else ()) if is_queue_name(name))
        cursor = b"0"
        while True:
            cursor, keys = self._client.call(b"SCAN", cursor, b"MATCH", self._keys.pattern(), b"COUNT", 5000)
            found.update(map(self._keys.queue_in, keys))
            if cursor == b"0":
                return [name for name in found if name is not None]

    def counts(self, queue: str) -> Counts:
        self._failures.forget_all_retried(queue)
        ready, delayed, reserved, failed, blocked, first = self._client.run(
            steps.COUNTS, self._keys.of(queue)
        )
        failed += self._table.count(queue) if self._table else 0
        return Counts(ready, delayed, reserved, failed, fell_due(first) if first else None, blocked)

    def purge(self, queue: str) -> int:
        return int(self._client.run(steps.PURGE, self._keys.of(queue)))

    def delete(self, queue: str) -> None:
        keys = (*self._keys.of(queue), self._keys.in_horizon(queue))
        self._client.pipeline([(b"UNLINK", *keys), (b"SREM", self._keys.declared, queue)])
        if self._table:
            self._table.delete(queue)

    def write_for(self, queue: str, item: Item) -> Write:
        keys = self._keys.of(queue)
        return Write((len(keys), *keys), (item.body, item.execute_at or 0), len(item.body), steps.PUT)

    def put(self, queue: str, item: Item) -> None:
        write = self.write_for(queue, item)
        self._horizon.pushed(queue, (item.body,))
        write_one(self._client, write)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        keys, job = self._keys.of(queue), marks.original(item.body)
        if not (place := self._failures.add_row(queue, job, failure)):
            field = reservations.new_token()
            self._client.run(steps.PUT_FAILED, keys, (field, job, failure.to_bytes()))
            place = IN_HASH + field
        self._horizon.failed(queue, job, failure, place)

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        """From the first of the queues that has anything, so that an error never strands earlier claims."""
        for queue in queues:
            if not (fresh or self._waker.is_stirred([queue])):
                continue
            arguments = (*reservations.arguments(self._options, self._waker.holder_for(queue)), limit)
            taken, due_in = self._waker.look([queue], steps.CLAIM, self._keys.of(queue), arguments)
            if len(taken) < limit:
                self._waker.rest([queue], float(due_in), found=bool(taken))
            if taken:
                claims = [reservations.to_claim(self._options, queue, *each) for each in taken]
                self._horizon.reserved(queue, claims)
                return claims
        return []

    def ack(self, claim: Claim) -> None:
        if claim.handle and self._client.call(
            b"ZREM", self._keys.of(claim.queue).reserved, claim.handle.member
        ):
            self._horizon.completed(claim)

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        if claim.handle:
            job = reservations.released(claim.handle, crashed=crashed)
            self._client.run(steps.RELEASE, self._keys.of(claim.queue), (claim.handle.member, job))
            self._horizon.released(claim, claim.queue)

    def fail(self, claim: Claim, failure: Failure) -> None:
        if claim.handle:
            self.replace(claim, [Copy(Item(claim.handle.member, 0), failure)])

    def forward(self, claim: Claim, queue: str) -> None:
        if claim.handle:
            keys = (*self._keys.of(claim.queue), *self._keys.of(queue))
            self._client.run(steps.FORWARD, keys, (claim.handle.member, marks.original(claim.handle.member)))
            self._horizon.released(claim, queue)

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        # A row cannot be part of the script, so the claim is checked, and extended, before one is written.
        if not claim.handle or (self._table and any(each.failure for each in copies) and self.renew([claim])):
            return
        queue, (member, token) = claim.queue, claim.handle
        arguments: list[Argument] = [member]
        failed = []
        for number, each in enumerate(copies):
            if each.failure is None:
                job = marks.with_crashes(each.item.body, each.crashes, token)
                arguments += (job, each.item.execute_at or 0, b"", b"")
                continue
            job, field = marks.original(each.item.body), f"{decode(token)}.{number}"
            if not (place := self._failures.add_row(queue, job, each.failure)):
                arguments += (job, 0, each.failure.to_bytes(), field)
            failed.append((job, each.failure, place or IN_HASH + field))
        if self._client.run(steps.REPLACE, self._keys.of(queue), arguments):
            self._horizon.released(claim, queue)
            for job, failure, place in failed:
                self._horizon.failed(queue, job, failure, place)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        groups = defaultdict(list)
        for claim in claims:
            if claim.handle:
                groups[claim.queue, reservations.lease_of(self._options, claim.handle.token)].append(claim)
        lost: list[Claim] = []
        for (queue, lease), group in groups.items():
            for chunk in in_chunks(group, lambda claim: len(claim.handle.member)):
                arguments = (lease, *(claim.handle.member for claim in chunk))
                held = self._client.run(steps.RENEW, self._keys.of(queue), arguments)
                lost += (claim for claim, is_held in zip(chunk, held, strict=True) if not is_held)
        return lost

    def maintain(self, queues: Sequence[str]) -> None:
        pending, lease = list(queues), (self._options.lease_seconds,)

        def tend_pending() -> bool:
            pending[:] = [q for q in pending if self._client.run(steps.MAINTAIN, self._keys.of(q), lease)]
            return bool(pending)

        repeat_briefly(tend_pending)
        for queue in queues:
            self._failures.forget_some_retried(queue)

    def watch(self, queue: str) -> None:
        keys = self._keys.of(queue)
        self._waker.watch(queue, (keys.ready, keys.delayed))
