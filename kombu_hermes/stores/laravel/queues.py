"""The queue verbs, on the keys that Laravel shares."""

from collections import defaultdict
from collections.abc import Sequence

from kombu_hermes.formats.laravel import fell_due
from kombu_hermes.stores.laravel import marks, reservations, steps
from kombu_hermes.stores.laravel.keys import KeyMap
from kombu_hermes.stores.redis.client import Argument, Client, decode
from kombu_hermes.stores.redis.scripts import repeat_briefly
from kombu_hermes.stores.redis.waker import Waker
from kombu_hermes.stores.redis.writes import Write, in_chunks, write_one
from kombu_hermes.stores.values import Claim, Copy, Counts, Failure, Item


class LaravelQueues:
    """Laravel's own queues. Each change is one script or command, so a crash leaves a job in one place."""

    def __init__(self, client: Client, waker: Waker, keys: KeyMap) -> None:
        self._client = client
        self._options = client.options
        self._waker = waker
        self._keys = keys

    def declare(self, queue: str) -> None:
        self._client.run(steps.DECLARE, (*self._keys.of(queue), self._keys.declared), (queue,))

    def exists(self, queue: str) -> bool:
        questions = [(b"SISMEMBER", self._keys.declared, queue), (b"EXISTS", *self._keys.of(queue))]
        return any(self._client.pipeline(questions))

    def queues(self) -> list[str]:
        found: set[str | None] = set(map(decode, self._client.call(b"SMEMBERS", self._keys.declared)))
        cursor = b"0"
        while True:
            cursor, keys = self._client.call(b"SCAN", cursor, b"MATCH", self._keys.pattern(), b"COUNT", 5000)
            found.update(map(self._keys.queue_in, keys))
            if cursor == b"0":
                return [name for name in found if name is not None]

    def counts(self, queue: str) -> Counts:
        ready, delayed, reserved, failed, blocked, first = self._client.run(
            steps.COUNTS, self._keys.of(queue)
        )
        return Counts(ready, delayed, reserved, failed, fell_due(first) if first else None, blocked)

    def purge(self, queue: str) -> int:
        return int(self._client.run(steps.PURGE, self._keys.of(queue)))

    def delete(self, queue: str) -> None:
        self._client.pipeline([(b"UNLINK", *self._keys.of(queue)), (b"SREM", self._keys.declared, queue)])

    def write_for(self, queue: str, item: Item) -> Write:
        keys = self._keys.of(queue)
        return Write((len(keys), *keys), (item.body, item.execute_at or 0), len(item.body), steps.PUT)

    def put(self, queue: str, item: Item) -> None:
        write_one(self._client, self.write_for(queue, item))

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        arguments = (reservations.new_token(), marks.original(item.body), failure.to_bytes())
        self._client.run(steps.PUT_FAILED, self._keys.of(queue), arguments)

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
                return [reservations.to_claim(self._options, queue, *each) for each in taken]
        return []

    def ack(self, claim: Claim) -> None:
        if claim.handle:
            self._client.call(b"ZREM", self._keys.of(claim.queue).reserved, claim.handle.member)

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        if claim.handle:
            job = reservations.released(claim.handle, crashed=crashed)
            self._client.run(steps.RELEASE, self._keys.of(claim.queue), (claim.handle.member, job))

    def fail(self, claim: Claim, failure: Failure) -> None:
        if claim.handle:
            arguments = (*claim.handle, marks.original(claim.handle.member), failure.to_bytes())
            self._client.run(steps.FAIL, self._keys.of(claim.queue), arguments)

    def forward(self, claim: Claim, queue: str) -> None:
        if claim.handle:
            keys = (*self._keys.of(claim.queue), *self._keys.of(queue))
            self._client.run(steps.FORWARD, keys, (claim.handle.member, marks.original(claim.handle.member)))

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        if claim.handle:
            arguments: list[Argument] = [*claim.handle]
            for each in copies:
                if each.failure:
                    arguments += (marks.original(each.item.body), 0, each.failure.to_bytes())
                else:
                    job = marks.with_crashes(each.item.body, each.crashes, claim.handle.token)
                    arguments += (job, each.item.execute_at or 0, b"")
            self._client.run(steps.REPLACE, self._keys.of(claim.queue), arguments)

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

    def watch(self, queue: str) -> None:
        keys = self._keys.of(queue)
        self._waker.watch(queue, (keys.ready, keys.delayed))
