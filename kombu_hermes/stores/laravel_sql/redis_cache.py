"""The application's cache, when it is in Redis and the queue is not."""

import dataclasses

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.stores.laravel_app.redis_cache import RedisCache
from kombu_hermes.stores.laravel_sql.options import LaravelSqlOptions
from kombu_hermes.stores.redis.client import RedisClient
from kombu_hermes.stores.redis.options import ConnectionOptions
from kombu_hermes.urls import split_query


class OwnRedisCache(RedisCache):
    """Has connections of its own, to ``redis_url``. That URL's query takes the options of hermes-redis://."""

    def __init__(self, options: LaravelSqlOptions) -> None:
        address, query = split_query(options.redis_url or "")
        if not address.startswith(("redis://", "rediss://")):
            raise ConfigurationError("The option 'redis_url' must start with redis:// or rediss://")
        settings = ConnectionOptions.parse({"global_keyprefix": options.global_keyprefix}, query)
        values = dataclasses.replace(settings, virtual_host=options.cache_db)
        self._clients = RedisClient(address, settings), RedisClient(address, values)
        super().__init__(*self._clients)

    def close(self) -> None:
        for client in self._clients:
            client.close()
