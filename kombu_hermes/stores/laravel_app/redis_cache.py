"""Laravel's Redis cache store."""

import re
from collections.abc import Iterator, Sequence

from kombu_hermes.stores.laravel_app.cache import Cache
from kombu_hermes.stores.redis.client import RedisClient, decode

_FREE = b"if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisCache(Cache):
    """Values are on the cache's connection. Locks are on the default one, or with the values."""

    name = "redis"

    def __init__(self, default: RedisClient, values: RedisClient) -> None:
        self._values = values
        self._lock_homes = (default, values)
        self._prefix = default.options.global_keyprefix

    def is_there(self) -> bool:
        return True

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(self._values.call(b"MGET", *(self._prefix + key for key in keys)))

    def set_number(self, key: str, digits: bytes) -> None:
        # SET would replace a queue whose key was given by mistake. STRLEN refuses all but a string.
        self._values.call(b"STRLEN", self._prefix + key)
        self._values.call(b"SET", self._prefix + key, digits)

    def lock_owners(self, keys: Sequence[str]) -> dict[str, str]:
        return {
            key: decode(owner)
            for client in self._lock_homes
            for key, owner in zip(
                keys, client.call(b"MGET", *(self._prefix + key for key in keys)), strict=True
            )
            if owner is not None
        }

    def locks_with(self, fragment: str) -> Iterator[str]:
        pattern = "*".join(re.sub(r"[\\*?\[]", r"\\\g<0>", part) for part in (self._prefix, fragment, ""))
        for client in self._lock_homes:
            cursor = None
            while cursor != b"0":
                cursor, keys = client.call(b"SCAN", cursor or b"0", b"MATCH", pattern, b"COUNT", 5000)
                yield from (key.decode(errors="replace") for key in keys)

    def free_lock(self, key: str, owner: str) -> None:
        for client in self._lock_homes:
            client.call(b"EVAL", _FREE, 1, self._prefix + key, owner)
