"""Runs the Lua steps on a queue's keys, and explains a key of the wrong type."""

import functools
from collections.abc import Sequence
from typing import Any

from kombu_hermes.errors import StoreError
from kombu_hermes.options import DEFAULT_PRIORITY
from kombu_hermes.stores.redis.client import Argument, Client, Command, decode, encode
from kombu_hermes.stores.redis.errors import WrongType
from kombu_hermes.stores.redis.keys import CommonKeys, QueueKeys, common_keys, queue_keys
from kombu_hermes.stores.redis.options import RedisOptions
from kombu_hermes.stores.redis.scripts import Script

_ROLES = "local COMMON_ROLES, QUEUE_ROLES = {'%s'}, {'%s'}\n" % (  # noqa: UP031
    "', '".join(CommonKeys._fields),
    "', '".join(QueueKeys._fields),
)


def _step(*names: str) -> Script:
    return Script.load(__package__, "common", *names, preamble=_ROLES)


ACK = Script.load(__package__, "ack")
BLOCK = _step("block")
CLAIM = _step("schedule", "claim")
COUNTS = _step("schedule", "counts")
DECLARE = _step("declare")
DELETE = _step("delete")
FAIL = _step("fail")
FORWARD = _step("forward")
MAINTAIN = _step("schedule", "maintain")
PURGE = _step("purge")
PURGE_SCHEDULED = _step("schedule", "purge_scheduled")
PUT = _step("put")
PUT_FAILED = _step("put_failed")
PUT_SCHEDULED = _step("schedule", "put_scheduled")
RELEASE = _step("release")
REMOVE = _step("schedule", "stored", "remove")
RENEW = _step("renew")
REPLACE = _step("replace")
REVIVE = _step("schedule", "stored", "revive")
SCAN_SCHEDULED = _step("schedule", "scan_scheduled")
SEIZE = _step("schedule", "stored", "seize")
UNBLOCK = _step("unblock")

_HASHES = ("blocked", "claims", "crashes", "failed", "reasons", "routes")
_LIKELY_CAUSES = {
    "list": "kombu's own redis:// transport, or Laravel, keeps a queue of that name there. "
    "Drain it, or use another queue name, database or global_keyprefix",
    "set": "It looks like Hermes's other layout: set the option layout='set'",
    "zset": "It looks like Hermes's other layout: set the option layout='zset'",
}


class Steps:
    """Gives each script the keys and the leading arguments that common.lua expects."""

    def __init__(self, client: Client, options: RedisOptions) -> None:
        self.client = client
        self.options = options
        self.common = common_keys(options)
        # Bounded, as each reply queue has a new name.
        self.keys = functools.lru_cache(1024)(functools.partial(queue_keys, options))
        default = options.priorities.get(DEFAULT_PRIORITY)
        self._default_key = b"" if default is None else self.keys(default).shared
        self._layout = encode("counted" if options.stats_key else options.layout)

    def inputs(self, queues: Sequence[str], *arguments: Argument) -> tuple[Command, Command]:
        """The keys and arguments that common.lua expects."""
        keys = [*self.common]
        for queue in queues:
            keys += self.keys(queue)
        return keys, (self._layout, self._default_key, *arguments)

    def run(self, step: Script, queues: Sequence[str], *arguments: Argument) -> Any:
        try:
            return self.client.run(step, *self.inputs(queues, *arguments))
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
        return self.options.layout == "set" and self.keys(queue).shared == self._default_key

    def explain(self, error: WrongType, queues: Sequence[str]) -> StoreError:
        roles = [pair for queue in queues for pair in self.keys(queue)._asdict().items()]
        roles += self.common._asdict().items()
        types = self.client.pipeline([(b"TYPE", key) for _, key in roles])
        for (role, key), found in zip(roles, map(decode, types), strict=True):
            wanted = {"shared": self.options.layout, "queues": "set"}.get(role, "zset")
            wanted = "hash" if role in _HASHES else wanted
            if found not in ("none", wanted):
                cause = _LIKELY_CAUSES.get(found) if role == "shared" else None
                return StoreError(
                    f"The Redis key {decode(key)!r:.200} holds a {found}, where a {wanted} belongs. "
                    + (cause or "Another program uses it: choose another name, database or global_keyprefix")
                )
        return error
