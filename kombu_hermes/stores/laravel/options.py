"""The options of laravel-redis://."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from kombu_hermes.options import option, priority_table
from kombu_hermes.stores.laravel_app.options import AppOptions, name
from kombu_hermes.stores.redis.options import ConnectionOptions, RedisOptions


@dataclass(frozen=True)
class LaravelOptions(ConnectionOptions, AppOptions):
    # A dataclass takes all of the common options from its first base, so this one is repeated.
    priorities: Mapping[int, str] = option(AppOptions().priorities, priority_table)
    queue_connection: str = option("redis", name)

    def for_private_queues(self) -> RedisOptions:
        common = {field.name: getattr(self, field.name) for field in fields(ConnectionOptions)}
        common["priorities"] = {}
        return RedisOptions(**common)
