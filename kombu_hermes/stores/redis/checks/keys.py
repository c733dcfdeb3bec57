"""Checks of the Redis keys that PHP shares."""

import re
from collections.abc import Iterator, Mapping

from kombu_hermes.stores.checks import Finding
from kombu_hermes.stores.redis.client import RedisClient
from kombu_hermes.stores.redis.layouts import advice_for
from kombu_hermes.stores.redis.samples import is_message, kind_of, sample

_BODIES_SAMPLED = 20
_WRAPPINGS = {
    "PHP's serialize()": re.compile(rb's:\d+:"'),
    "igbinary": re.compile(rb"\x00\x00\x00[\x01\x02]"),
    "a JSON string": re.compile(rb'"\{'),
    "MessagePack": re.compile(rb"(\xd9.|\xda..|\xdb....)\{", re.DOTALL),
    "Zstandard": re.compile(rb"\x28\xb5\x2f\xfd"),
    "LZF or LZ4": re.compile(rb'(?=.{0,8}[^ -~\s]).{1,24}?\{"', re.DOTALL),
}


class SharedKeys:
    """The keys that PHP writes: Hermes's sets and schedule, or Laravel's lists."""

    def __init__(self, client: RedisClient, kinds: Mapping[str, str]) -> None:
        self._client = client
        self._options = client.options
        self._prefix = client.options.global_keyprefix
        self._kinds = kinds

    def check_types(self) -> Iterator[Finding]:
        for name, wanted in self._kinds.items():
            key = self._prefix + name
            if (kind := kind_of(self._client, key)) in ("none", wanted):
                continue
            if name in self._options.shared_queues():
                fix = advice_for(kind)
            else:
                fix = "Something else uses this key. Rename it, or use another database or global_keyprefix."
            yield Finding(
                "problem", f"The key {key} holds a {kind}, not a {wanted}, so sending to it fails.", fix
            )

    def holds_messages(self, key: bytes) -> bool:
        return any(self._is_readable(body) or self._wraps_message(body) for body in self._peek(key))

    def _wraps_message(self, body: bytes) -> bool:
        """phpredis wraps a cache's values too, so look for a message's field inside."""
        return _wrapping(body) is not None and (b"created" in body or b"attempts" in body)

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

    def _peek(self, key: str | bytes) -> list[bytes]:
        return sample(self._client, key, kind_of(self._client, key), _BODIES_SAMPLED)

    def _is_readable(self, body: bytes) -> bool:
        return is_message(self._options, body)


def _wrapping(body: bytes) -> str | None:
    return next((name for name, start in _WRAPPINGS.items() if start.match(body)), None)


def text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")
