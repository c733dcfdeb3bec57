"""The doctor's check of Horizon's prefix."""

from collections.abc import Iterator

from kombu_hermes.stores.checks import Finding
from kombu_hermes.stores.laravel.options import LaravelOptions
from kombu_hermes.stores.redis.client import RedisClient

#: Only Horizon's own processes write this key.
_MASTERS = "masters"
_MOST_PAGES = 20


def check_horizon(client: RedisClient, options: LaravelOptions) -> Iterator[Finding]:
    if options.horizon_prefix and client.call(b"EXISTS", options.horizon_prefix + _MASTERS):
        return
    cursor = b"0"
    for _ in range(_MOST_PAGES):
        cursor, keys = client.call(b"SCAN", cursor, b"MATCH", f"*horizon:{_MASTERS}", b"COUNT", 5000)
        if keys:
            prefix = keys[0].decode(errors="replace").removesuffix(_MASTERS)
            yield Finding(
                "warning",
                "Horizon runs on this Redis, and does not show what Python does with its jobs.",
                f"Set the option 'horizon_prefix' to {prefix!r:.200}.",
            )
        if keys or cursor == b"0":
            return
