"""Checks of a Redis server."""

from collections.abc import Iterator, Mapping
from functools import partial

from kombu_hermes.stores.checks import Checks, Finding
from kombu_hermes.stores.redis.checks.keys import SharedKeys, text
from kombu_hermes.stores.redis.checks.strays import Advice, check_strays
from kombu_hermes.stores.redis.client import RedisClient

EMPTY_NOTE = "If you expected messages, the doctor command looks for them under other keys."


def checks(client: RedisClient, kinds: Mapping[str, str], advice: Advice) -> Checks:
    """``kinds`` gives the Redis type of each key that PHP writes, without its prefix."""
    keys = SharedKeys(client, kinds)
    return {
        "key types": keys.check_types,
        "key prefix": partial(check_strays, client, keys, advice),
        "bodies": keys.check_bodies,
        "eviction": partial(_eviction, client),
        "persistence": partial(_persistence, client),
    }


def _info(client: RedisClient, section: str) -> dict[str, str]:
    """INFO, because hosted servers often forbid CONFIG."""
    return dict(line.partition(":")[::2] for line in text(client.call("INFO", section)).splitlines())


def _eviction(client: RedisClient) -> Iterator[Finding]:
    memory = _info(client, "memory")
    policy, limit = memory.get("maxmemory_policy", ""), int(memory.get("maxmemory", 0))
    if policy.startswith("allkeys-"):
        yield Finding(
            "problem" if limit else "warning",
            f"maxmemory-policy is {policy}: at maxmemory, Redis deletes whole queues without a word.",
            "Set maxmemory-policy to noeviction, and keep caches on another server.",
        )
    if limit and (used := int(memory["used_memory"])) > 0.9 * limit:
        yield Finding(
            "warning", f"Redis uses {used / limit:.0%} of maxmemory.", "Raise it, or drain the queues."
        )


def _persistence(client: RedisClient) -> Iterator[Finding]:
    state = _info(client, "persistence")
    if state.get("aof_enabled") == "0":
        yield Finding(
            "warning",
            "appendonly is off: a crash of Redis loses the messages sent since its last snapshot.",
            "Set appendonly to yes.",
        )
