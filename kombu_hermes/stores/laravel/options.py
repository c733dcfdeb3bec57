"""The options of laravel-redis://."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.options import option, positive_seconds, priority_table
from kombu_hermes.stores.laravel_app.options import AppOptions, name
from kombu_hermes.stores.redis.options import ConnectionOptions, RedisOptions


def _cache_store(value: Any) -> str:
    if value not in ("redis", "database"):
        raise ValueError("expected 'redis' or 'database'")
    return str(value)


@dataclass(frozen=True)
class LaravelOptions(ConnectionOptions, AppOptions):
    """The options of the Redis connection, and those of the Laravel app."""

    # A dataclass takes all of the common options from its first base, so this one is repeated.
    priorities: Mapping[int, str] = option(AppOptions().priorities, priority_table)
    queue_connection: str = option("redis", name)
    database_url: str | None = option(None, name)
    cache_store: str | None = option(None, _cache_store)
    horizon_prefix: str | None = option(None, name)
    horizon_keep_recent: float = option(3600.0, positive_seconds)
    horizon_keep_failed: float = option(604_800.0, positive_seconds)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cache_store == "database" and not self.database_url:
            raise ConfigurationError("With cache_store='database', the option 'database_url' is needed")

    def for_private_queues(self) -> RedisOptions:
        common = {field.name: getattr(self, field.name) for field in fields(ConnectionOptions)}
        common["priorities"] = {}
        return RedisOptions(**common)
