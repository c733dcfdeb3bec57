"""Checks of a Redis server, and of the keys that PHP shares on it."""

import re
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from celery_hermes.cli.checks import Checks, Finding
from kombu_hermes.errors import SerializeError
from kombu_hermes.stores.redis.client import Client, encode
from kombu_hermes.stores.redis.options import RedisOptions

_SEARCH_SECONDS = 5
_BODIES_SAMPLED = 20
_MOST_STRAYS = 10
_PEEK = {"set": ("SRANDMEMBER", _BODIES_SAMPLED), "zset": ("ZRANGE", 0, _BODIES_SAMPLED - 1)}
_WRAPPINGS = {
    "PHP's serialize()": re.compile(rb's:\d+:"'),
    "igbinary": re.compile(rb"\x00\x00\x00[\x01\x02]"),
    "a JSON string": re.compile(rb'"\{'),
    "MessagePack": re.compile(rb"(\xd9.|\xda..|\xdb....)\{", re.DOTALL),
    "Zstandard": re.compile(rb"\x28\xb5\x2f\xfd"),
    "LZF or LZ4": re.compile(rb'(?=.{0,8}[^ -~\s]).{1,24}?\{"', re.DOTALL),
}


def checks(client: Client) -> Checks:
    keys = Keys(client)
    return {
        "key types": keys.check_types,
        "key prefix": keys.check_prefix,
        "bodies": keys.check_bodies,
        "eviction": partial(_eviction, client),
        "persistence": partial(_persistence, client),
    }


class Keys:
    """The keys that PHP writes: Hermes's sets and schedule, or Laravel's lists."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._options = options = client.options
        self._prefix = options.global_keyprefix
        queues = options.shared_queues()
        if isinstance(options, RedisOptions):
            self._kinds = dict.fromkeys(queues, options.layout)
            if options.layout == "set":
                self._kinds[options.schedule_key] = "zset"
        else:
            roles = {"": "list", ":delayed": "zset", ":reserved": "zset"}
            self._kinds = {f"queues:{queue}{role}": kind for queue in queues for role, kind in roles.items()}

    def check_types(self) -> Iterator[Finding]:
        for name, wanted in self._kinds.items():
            key = self._prefix + name
            if (kind := self._kind(key)) in ("none", wanted):
                continue
            if kind == "list" and name in self._options.shared_queues():
                fix = "kombu's own redis:// transport makes lists. Drain it with that, and use another name."
            elif kind in ("set", "zset") and name in self._options.shared_queues():
                fix = f"If PHP writes it so, set the option layout={kind}."
            else:
                fix = "Something else uses this key. Rename it, or use another database or global_keyprefix."
            yield Finding(
                "problem", f"The key {key} holds a {kind}, not a {wanted}, so sending to it fails.", fix
            )

    def check_prefix(self) -> Iterator[Finding]:
        ours = {encode(self._prefix + name) for name in self._kinds}
        names = [encode(name) for name in self._kinds]
        # The sorted-set layout comes with names of its own, in the applications that use it.
        likely = tuple(names + ([b"hermes_tasks"] if isinstance(self._options, RedisOptions) else []))
        cursor, seen, deadline = b"0", set(), time.monotonic() + _SEARCH_SECONDS
        while len(seen) < _MOST_STRAYS:
            cursor, keys = self._client.call("SCAN", cursor, "COUNT", 1000)
            for key in keys:
                if key.endswith(likely) and key not in ours | seen and self._holds_messages(key):
                    seen.add(key)
                    yield self._stray(key, max(filter(key.endswith, likely), key=len), names)
            if cursor == b"0":
                return
            if time.monotonic() > deadline:
                yield Finding("skipped", f"Stopped searching the keys after {_SEARCH_SECONDS} seconds.")
                return

    def _stray(self, key: bytes, name: bytes, names: list[bytes]) -> Finding:
        prefix = _text(key.removesuffix(name))
        settings = [f"global_keyprefix={prefix}"] if prefix != self._prefix else []
        if name not in names:
            settings += [f"priorities=100:{_text(name)}", f"layout={self._kind(key)}"]
        return Finding(
            "warning",
            f"The key {_text(key)} holds messages, and this configuration does not read it.",
            f"If those are your producers', set {' and '.join(settings)}.",
        )

    def _holds_messages(self, key: bytes) -> bool:
        return any(self._is_readable(body) or _wrapping(body) for body in self._peek(key))

    def check_bodies(self) -> Iterator[Finding]:
        for name in self._kinds:
            key = self._prefix + name
            bad = [body for body in self._peek(key) if not self._is_readable(body)]
            if wrapping := next(filter(None, map(_wrapping, bad)), None):
                yield Finding(
                    "problem",
                    f"Bodies in {key} are wrapped in {wrapping}, so workers will fail them as unreadable.",
                    "Turn phpredis's OPT_SERIALIZER and OPT_COMPRESSION off on the producers' connection.",
                )
            elif bad:
                yield Finding(
                    "warning",
                    f"{key} holds bodies that cannot be read, which workers will fail.",
                    "Run: hermes show --unreadable. If PHP has its own serializer, set that option.",
                )

    def _kind(self, key: str | bytes) -> str:
        return _text(self._client.call("TYPE", key))

    def _peek(self, key: str | bytes) -> list[bytes]:
        kind = self._kind(key)
        if kind == "list" and not isinstance(self._options, RedisOptions):
            command: tuple[Any, ...] = ("LRANGE", 0, _BODIES_SAMPLED - 1)
        elif not (command := _PEEK.get(kind, ())):
            return []
        return list(self._client.call(command[0], key, *command[1:]))

    def _is_readable(self, body: bytes) -> bool:
        queue = next(iter(self._options.shared_queues()), "")
        try:
            self._options.format_for(queue).decode(body, queue)
        except SerializeError:
            return False
        return True


def _wrapping(body: bytes) -> str | None:
    return next((name for name, start in _WRAPPINGS.items() if start.match(body)), None)


def _text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def _info(client: Client, section: str) -> dict[str, str]:
    """INFO, because hosted servers often forbid CONFIG."""
    return dict(line.partition(":")[::2] for line in _text(client.call("INFO", section)).splitlines())


def _eviction(client: Client) -> Iterator[Finding]:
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


def _persistence(client: Client) -> Iterator[Finding]:
    state = _info(client, "persistence")
    if state.get("aof_enabled") == "0":
        yield Finding(
            "warning",
            "appendonly is off: a crash of Redis loses the messages sent since its last snapshot.",
            "Set appendonly to yes.",
        )
