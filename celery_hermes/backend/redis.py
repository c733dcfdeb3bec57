"""Celery's Redis result backend, under the URLs of ``hermes-redis://``."""

import dataclasses
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from celery.backends.redis import RedisBackend

from kombu_hermes.stores.redis.endpoint import Endpoint
from kombu_hermes.stores.redis.options import ConnectionOptions, RedisOptions
from kombu_hermes.urls import hide_password, split_query

_OPTIONS = frozenset(field.name for field in dataclasses.fields(ConnectionOptions))
#: The options that redis-py knows by the same names. Celery's defaults hold unless one is given.
_FOR_ANY_SOCKET = ("client_name", "health_check_interval", "socket_connect_timeout", "socket_timeout")
_FOR_TCP = ("socket_keepalive", "socket_keepalive_options")


class HermesRedisBackend(RedisBackend):  # type: ignore[misc]
    """Connects as the broker would with this URL. The options that describe queues have no part here."""

    def __init__(self, url: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.url = url or "hermes-redis://"
        own_options = self.app.conf.result_backend_transport_options or {}
        address, query, given = self._read_settings(own_options)
        self._options = options = RedisOptions.parse(given, query)
        self._endpoint = endpoint = Endpoint(address, options)

        params = self.connparams
        # As on redis://, the setting redis_db holds unless the URL or its options name a database.
        paths = [urlsplit(each).path.strip("/") for each in address.split(";")]
        if options.virtual_host is not None or any(map(str.isdecimal, paths)):
            params["db"] = endpoint.arguments["db"]
        params |= {name: value for name in ("username", "password") if (value := endpoint.arguments[name])}
        for name in _FOR_ANY_SOCKET + _FOR_TCP:
            if name in given or name in query:
                params[name] = getattr(options, name)
        self._aim(address)

        # Celery itself applies a prefix from the backend's options.
        if "global_keyprefix" not in own_options:
            for name in ("task_keyprefix", "group_keyprefix", "chord_keyprefix"):
                setattr(self, name, options.global_keyprefix.encode() + getattr(self, name))

    def _read_settings(self, own_options: dict[str, Any]) -> tuple[str, dict[str, str], dict[str, Any]]:
        """The broker's own URL brings the broker's settings with it, such as its password or master_name."""
        conf, url, given = self.app.conf, self.url, {}
        if url == conf.broker_write_url:
            broker = self.app.connection_for_write().transport.broker
            url, given = broker.url, broker.given_options
        if conf.get("redis_backend_use_ssl"):
            given = given | {"ssl": conf.redis_backend_use_ssl}
        options = {name: value for name, value in (given | own_options).items() if name in _OPTIONS}
        return (*split_query(url), options)

    def _aim(self, address: str) -> None:
        params, endpoint = self.connparams, self._endpoint
        if endpoint.socket_path:
            for name in ("host", "port", *_FOR_TCP):
                params.pop(name, None)
            params |= {
                "connection_class": self.redis.UnixDomainSocketConnection,
                "path": endpoint.socket_path,
            }
            return
        parts = urlsplit(address)
        params |= {"host": parts.hostname or params["host"], "port": parts.port or params["port"]}
        if endpoint.tls is not None:
            params |= {"connection_class": self.redis.SSLConnection, **endpoint.tls}

    def as_uri(self, include_password: bool = False) -> str:
        return self.url if include_password else hide_password(self.url)


class HermesSentinelBackend(HermesRedisBackend):
    """Keeps results on the master that the Sentinels name."""

    def _aim(self, address: str) -> None:
        for name in ("host", "port", "connection_class"):
            self.connparams.pop(name, None)
        if self._endpoint.tls is not None:
            self.connparams |= {"ssl": True, **self._endpoint.tls}

    @cached_property
    def client(self) -> Any:
        options = self._options
        arguments = {"socket_timeout": options.socket_connect_timeout, **(options.sentinel_kwargs or {})}
        sentinels = self.redis.Sentinel(self._endpoint.addresses, options.min_other_sentinels, arguments)
        return sentinels.master_for(options.master_name, **self.connparams)
