"""Looks at messages where they lie in Redis."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from kombu_hermes.stores.base import Browser
from kombu_hermes.stores.redis import steps
from kombu_hermes.stores.redis.entries import SHARED_LANE, lane_and_body, new_token, to_claim
from kombu_hermes.stores.redis.errors import WrongType
from kombu_hermes.stores.redis.forward_schedules import steps_for
from kombu_hermes.stores.redis.pages import follow, list_pages
from kombu_hermes.stores.redis.producer import Producer
from kombu_hermes.stores.values import Claim, Failure, State, Stored

_HASH_ROLES = {State.BLOCKED: "blocked", State.IN_FLIGHT: "claims", State.FAILED: "failed"}


class _Spot(NamedTuple):
    """Where in Redis a message lies."""

    role: str  # Of its key, in the map of keys.
    member: bytes
    lane: bytes = SHARED_LANE
    runner: steps.Steps | None = None  # For a schedule, the steps that know its key.


class RedisBrowser(Browser):
    """A scan is Redis's: it shows a message twice if the key's table shrinks meanwhile."""

    def __init__(self, runner: steps.Steps) -> None:
        self._steps = runner

    def scan(self, queue: str, state: State) -> Iterator[Stored]:
        if state is State.READY:
            yield from self._entries(queue, state, "ordered")
            yield from self._shared(queue, state)
        elif state is State.DELAYED:
            yield from self._entries(queue, state, "delayed")
            if self._steps.options.layout == "zset":
                yield from self._shared(queue, state)
            if (runner := steps_for(self._steps, queue)).options.has_schedule:
                yield from _scheduled(runner, queue)
        else:
            yield from self._held(queue, state)

    def remove(self, stored: Stored) -> bool:
        return stored.state is not State.IN_FLIGHT and bool(self._run(steps.REMOVE, stored))

    def revive(self, stored: Stored) -> bool:
        if stored.state not in (State.DELAYED, State.FAILED):
            return False
        return bool(self._run(steps.REVIVE, stored, Producer(self._steps).place(stored.handle.lane)))

    def seize(self, stored: Stored) -> Claim | None:
        if stored.state is not State.READY:
            return None
        token = new_token()
        entry = self._run(steps.SEIZE, stored, token, self._steps.options.lease_seconds)
        return None if entry is None else to_claim(stored.queue, token, entry)

    def _run(self, step: steps.Step, stored: Stored, *arguments: bytes | float) -> Any:
        runner = stored.handle.runner or self._steps
        return runner.run(step, [stored.queue], stored.handle.role, stored.handle.member, *arguments)

    def _pages(self, queue: str, command: str, role: str) -> Iterator[list[bytes]]:
        key = getattr(self._steps.keys(queue), role)
        return follow(lambda cursor, count: self._steps.send(queue, (command, key, cursor, "COUNT", count)))

    def _list(self, queue: str) -> Iterator[list[bytes]]:
        try:
            yield from list_pages(self._steps.client, self._steps.keys(queue).shared)
        except WrongType as error:
            raise self._steps.explain(error, [queue]) from error

    def _shared(self, queue: str, state: State) -> Iterator[Stored]:
        if (layout := self._steps.options.layout) != "zset":
            for page in self._pages(queue, "SSCAN", "shared") if layout == "set" else self._list(queue):
                yield from (Stored(queue, state, body, _Spot("shared", body)) for body in page)
            return
        now = self._steps.client.now()
        for page in self._pages(queue, "ZSCAN", "shared"):
            for body, score in _pairs(page):
                due = float(score) if float(score) > now else None
                if (due is None) == (state is State.READY):
                    yield Stored(queue, state, body, _Spot("shared", body), due)

    def _entries(self, queue: str, state: State, role: str) -> Iterator[Stored]:
        for page in self._pages(queue, "ZSCAN", role):
            for entry, score in _pairs(page):
                stored = _stored(queue, state, role, entry, entry)
                stored.due = float(score) if state is State.DELAYED else None
                yield stored

    def _held(self, queue: str, state: State) -> Iterator[Stored]:
        role = _HASH_ROLES[state]
        for page in self._pages(queue, "HSCAN", role):
            reasons = [None] * (len(page) // 2)
            if page and state is State.FAILED:
                reasons = self._steps.send(queue, ("HMGET", self._steps.keys(queue).reasons, *page[::2]))
            for (token, entry), reason in zip(_pairs(page), reasons, strict=True):
                stored = _stored(queue, state, role, token, entry)
                stored.failure = reason and Failure.from_bytes(reason)
                yield stored


def _scheduled(runner: steps.Steps, queue: str) -> Iterator[Stored]:
    for page in follow(functools.partial(runner.run, steps.SCAN_SCHEDULED, [queue])):
        for body, due in _pairs(page):
            yield Stored(queue, State.DELAYED, body, _Spot("schedule", body, runner=runner), float(due))


def _stored(queue: str, state: State, role: str, member: bytes, entry: bytes) -> Stored:
    lane, body = lane_and_body(entry)
    return Stored(queue, state, body, _Spot(role, member, lane), lane=0 if lane == SHARED_LANE else int(lane))


def _pairs(page: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    return zip(page[::2], page[1::2], strict=True)
