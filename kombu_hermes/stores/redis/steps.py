"""Runs the Lua steps on a queue's keys, and explains a key of the wrong type."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from kombu_hermes.errors import StoreError
from kombu_hermes.options import DEFAULT_PRIORITY
from kombu_hermes.stores.redis.client import Argument, Command, RedisClient, decode, encode
from kombu_hermes.stores.redis.errors import NewRoute, WrongType
from kombu_hermes.stores.redis.keys import CommonKeys, QueueKeys, common_keys, queue_keys
from kombu_hermes.stores.redis.layouts import advice_for
from kombu_hermes.stores.redis.options import RedisOptions
from kombu_hermes.stores.redis.scripts import BASICS, Script, read_lua


class Step(Script):
    """A script that starts with common.lua. It gets each queue's keys, up to the role ``last``."""

    def __init__(self, *names: str, last: str = QueueKeys._fields[-1]) -> None:
        self.width = QueueKeys._fields.index(last) + 1
        self.follows_routes = "routes" in names
        common, own = ("', '".join(roles) for roles in (CommonKeys._fields, QueueKeys._fields[: self.width]))
        roles = f"local COMMON_ROLES, QUEUE_ROLES = {{'{common}'}}, {{'{own}'}}\n"
        super().__init__(BASICS + roles + read_lua(__package__, "common", *names))


ACK = Script.load(__package__, "ack")
BLOCK = Step("block")
CLAIM = Step("schedule", "routes", "claim", last="crashes")
COUNTS = Step("schedule", "routes", "counts")
DECLARE = Step("declare", last="claims")
DELETE = Step("delete")
FAIL = Step("fail")
FORWARD = Step("forward", last="leases")
MAINTAIN = Step("schedule", "routes", "maintain", last="crashes")
PURGE = Step("purge")
PURGE_SCHEDULED = Step("schedule", "routes", "purge_scheduled")
PUT = Step("put", last="claims")
PUT_FAILED = Step("put_failed")
PUT_SCHEDULED = Step("schedule", "put_scheduled", last="scheduled")
RELEASE = Step("release", last="crashes")
REMOVE = Step("schedule", "stored", "remove")
RENEW = Step("renew", last="leases")
REPLACE = Step("replace")
REVIVE = Step("schedule", "stored", "revive")
SCAN_SCHEDULED = Step("schedule", "routes", "scan_scheduled")
SEIZE = Step("schedule", "stored", "seize")
UNBLOCK = Step("unblock")

_HASHES = ("blocked", "claims", "crashes", "failed", "reasons", "routes")


class Steps:
    """Gives each script the keys and the leading arguments that common.lua expects."""

    def __init__(self, client: RedisClient, options: RedisOptions) -> None:
        self.client = client
        self.options = options
        self.common = common_keys(options)
        # Bounded, as each reply queue has a new name.
        self.keys = functools.lru_cache(4096)(functools.partial(queue_keys, options))
        self._schedule_queue = options.priorities.get(DEFAULT_PRIORITY) if options.has_schedule else None
        default_key = b"" if self._schedule_queue is None else self.keys(self._schedule_queue).shared
        traits = options.layout + " counted" * bool(options.stats_key) + " scheduled" * options.has_schedule
        self._leading = (encode(traits), default_key)
        self._route_keys: frozenset[bytes] = frozenset()

    def inputs(self, step: Step, queues: Sequence[str], *arguments: Argument) -> tuple[Command, Command]:
        """The keys and arguments that common.lua expects."""
        keys = [*self.common]
        for queue in queues:
            keys += self.keys(queue)[: step.width]
        routes = self._route_keys if step.follows_routes and self._schedule_queue in queues else ()
        keys += routes
        return keys, (*self._leading, b"%d" % len(routes), *arguments)

    def run(
        self, step: Step, queues: Sequence[str], *arguments: Argument, by: Callable[..., Any] | None = None
    ) -> Any:
        """``by`` takes the place of the client's ``run``."""
        while True:
            try:
                return (by or self.client.run)(step, *self.inputs(step, queues, *arguments))
            except NewRoute:
                self._route_keys |= frozenset(self.client.call(b"HGETALL", self.common.routes))
            except WrongType as error:
                raise self.explain(error, queues) from error

    def send(self, queue: str, *commands: Command) -> Any:
        """Plain commands on a queue's keys, in one round trip. Returns the last reply."""
        try:
            return self.client.pipeline(commands)[-1]
        except WrongType as error:
            raise self.explain(error, [queue]) from error

    def takes_schedule(self, queue: str) -> bool:
        """Whether PHP's delayed messages go to this queue."""
        return queue == self._schedule_queue

    def explain(self, error: WrongType, queues: Sequence[str]) -> StoreError:
        roles = [pair for queue in queues for pair in self.keys(queue)._asdict().items()]
        roles += self.common._asdict().items()
        types = self.client.pipeline([(b"TYPE", key) for _, key in roles])
        for (role, key), found in zip(roles, map(decode, types), strict=True):
            wanted = {"shared": self.options.layout, "queues": "set"}.get(role, "zset")
            wanted = "hash" if role in _HASHES else wanted
            if found not in ("none", wanted):
                advice = advice_for(found if role == "shared" else None)
                return StoreError(
                    f"The Redis key {decode(key)!r:.200} holds a {found}, where a {wanted} belongs. {advice}"
                )
        return error
