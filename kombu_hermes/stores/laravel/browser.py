"""Looks at jobs where they lie."""

from collections.abc import Callable, Iterator
from typing import Any

from kombu_hermes.formats.laravel import replayable
from kombu_hermes.stores.base import Browser
from kombu_hermes.stores.laravel import marks, reservations, steps
from kombu_hermes.stores.laravel.failures import Failures
from kombu_hermes.stores.laravel.horizon import Horizon
from kombu_hermes.stores.laravel.keys import KeyMap
from kombu_hermes.stores.laravel_app.unique import UniqueLocks
from kombu_hermes.stores.redis.client import RedisClient
from kombu_hermes.stores.redis.pages import follow, list_pages
from kombu_hermes.stores.values import Claim, Failure, State, Stored


class LaravelBrowser(Browser):
    """A Stored's handle is its bytes in Redis, or its token or row if failed, or its ticket if blocked."""

    def __init__(
        self,
        client: RedisClient,
        keys: KeyMap,
        private: Browser,
        locks: UniqueLocks,
        failures: Failures,
        horizon: Horizon,
    ) -> None:
        self._failures = failures
        self._horizon = horizon
        self._locks = locks
        self._client = client
        self._keys = keys
        self._private = private

    def scan(self, queue: str, state: State) -> Iterator[Stored]:
        if self._is_private(queue):
            return self._private.scan(queue, state)
        if state is State.READY:
            return self._ready(queue)
        if state is State.BLOCKED:
            return self._blocked(queue)
        return self._failed(queue) if state is State.FAILED else self._scored(queue, state)

    def remove(self, stored: Stored) -> bool:
        if self._is_private(stored.queue):
            return self._private.remove(stored)
        if is_removed := stored.state is not State.IN_FLIGHT and self._pick(stored):
            self._horizon.removed(stored)
        return is_removed

    def revive(self, stored: Stored) -> bool:
        if self._is_private(stored.queue):
            return self._private.revive(stored)
        job = marks.original(stored.body)
        if stored.state is State.FAILED:
            self._failures.forget_if_retried(stored)
            return self._pick(stored, replayable(job))
        return stored.state is State.DELAYED and self._pick(stored, job)

    def seize(self, stored: Stored) -> Claim | None:
        if self._is_private(stored.queue):
            return self._private.seize(stored)
        options = self._client.options
        arguments = (*reservations.arguments(options), stored.handle)
        taken = self._client.run(steps.SEIZE, self._keys.of(stored.queue), arguments)
        return reservations.to_claim(options, stored.queue, *taken) if taken else None

    def lock_of(self, stored: Stored) -> Callable[[], None]:
        return self._locks.lock_of(stored)

    def _is_private(self, queue: str) -> bool:
        return self._client.options.priority_of(queue) is None

    def _pick(self, stored: Stored, *revived: bytes) -> bool:
        queue, keys, table = stored.queue, self._keys.of(stored.queue), self._failures.table
        if table and not isinstance(stored.handle, bytes):

            def push() -> None:
                for job in revived:
                    self._horizon.pushed(queue, (job,))
                    self._client.run(steps.PUT, keys, (job, 0))

            return table.move_out(stored.handle, push)
        is_replay = stored.state is State.FAILED and revived and self._horizon.is_on
        if is_replay and self._client.call(b"HEXISTS", keys.failed, stored.handle):
            self._horizon.pushed(queue, revived)
        return bool(self._client.run(steps.PICK, keys, (stored.state.value, stored.handle, *revived)))

    def _ready(self, queue: str) -> Iterator[Stored]:
        for page in list_pages(self._client, self._keys.of(queue).ready):
            for job in page:
                yield Stored(queue, State.READY, marks.presented(job), job)

    def _scored(self, queue: str, state: State) -> Iterator[Stored]:
        keys = self._keys.of(queue)
        for page in self._pages(b"ZSCAN", keys.delayed if state is State.DELAYED else keys.reserved):
            for job, score in page.items():
                due = float(score) if state is State.DELAYED else None
                yield Stored(queue, state, marks.original(job), job, due)

    def _blocked(self, queue: str) -> Iterator[Stored]:
        for page in self._pages(b"HSCAN", self._keys.of(queue).blocked):
            for ticket, job in page.items():
                yield Stored(queue, State.BLOCKED, marks.presented(job), ticket)

    def _failed(self, queue: str) -> Iterator[Stored]:
        keys = self._keys.of(queue)
        self._failures.forget_all_retried(queue)
        yield from self._failures.rows(queue)
        for page in self._pages(b"HSCAN", keys.failed):
            reasons = self._client.call(b"HMGET", keys.reasons, *page)
            for (token, job), reason in zip(page.items(), reasons, strict=True):
                yield Stored(queue, State.FAILED, job, token, failure=Failure.from_bytes(reason or b""))

    def _pages(self, command: bytes, key: bytes) -> Iterator[dict[bytes, Any]]:
        for flat in follow(lambda cursor, count: self._client.call(command, key, cursor, b"COUNT", count)):
            if flat:
                yield dict(zip(flat[::2], flat[1::2], strict=True))
