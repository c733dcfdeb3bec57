"""From a URL to an open connection: TCP, TLS, a unix socket, or the master that Sentinel names."""

import dataclasses
import os
import re
import ssl
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection
from redis.retry import Retry

from kombu_hermes.errors import ConfigurationError, StoreError, StoreUnavailable
from kombu_hermes.stores.redis.errors import translate
from kombu_hermes.stores.redis.options import ConnectionOptions


class Endpoint:
    """The scheme's last word decides: ``…-redis``, ``…-rediss`` or ``…-sentinel``."""

    def __init__(self, url: str, options: ConnectionOptions) -> None:
        self._options = options
        first, *others = parts = [_split(part) for part in re.split(r";(?=[\w+.-]+://)", url)]
        self._by_sentinel = first.scheme.endswith("sentinel")
        if others and not self._by_sentinel:
            raise ConfigurationError("Only a Sentinel URL can list several servers")
        if self._by_sentinel and not options.master_name:
            raise ConfigurationError(f"{first.scheme}:// needs the option 'master_name'")
        usual_port = 26379 if self._by_sentinel else 6379
        self.addresses = [(part.hostname or "localhost", part.port or usual_port) for part in parts]
        self.tls = _tls_arguments(options, wanted=first.scheme.endswith("rediss"))

        path = next((part.path for part in parts if part.path.strip("/")), "")
        database = path.strip("/") or "0"
        self.socket_path = None
        if not database.isdecimal():
            if first.hostname or self._by_sentinel or self.tls is not None:
                raise ConfigurationError(
                    "The path of a Redis URL must be a database number. "
                    "A unix socket is written with no host, and takes no TLS"
                )
            if first.port:
                raise ConfigurationError("A unix socket has no port")
            self.socket_path, database = unquote(path), "0"
        login = next((part for part in parts if part.username or part.password), first)
        self.arguments: dict[str, Any] = {
            "db": int(database) if options.virtual_host is None else options.virtual_host,
            "username": unquote(login.username or "") or None,
            "password": unquote(login.password or "") or None,
            "client_name": options.client_name,
            "socket_timeout": options.socket_timeout,
            "socket_connect_timeout": options.socket_connect_timeout,
            "protocol": 2,
        }

    def __str__(self) -> str:
        """For errors and logs: it holds no password."""
        where = self.socket_path or ", ".join(f"{host}:{port}" for host, port in self.addresses)
        return f"{self._options.master_name!r} (Sentinel {where})" if self._by_sentinel else where

    def open(self) -> AbstractConnection:
        connection = self._build()
        try:
            connection.connect()
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _build(self) -> AbstractConnection:
        if self.socket_path:
            return redis.UnixDomainSocketConnection(self.socket_path, **self.arguments)  # type: ignore[abstract]
        host, port = self._find_master() if self._by_sentinel else self.addresses[0]
        arguments: dict[str, Any] = self.arguments | {
            "host": host,
            "port": port,
            "socket_keepalive": self._options.socket_keepalive,
        }
        if self._options.socket_keepalive_options is not None:
            arguments["socket_keepalive_options"] = self._options.socket_keepalive_options
        if self.tls is None:
            return redis.Connection(**arguments)
        try:
            return redis.SSLConnection(**arguments, **self.tls)
        except TypeError as error:
            raise ConfigurationError(f"Bad value for the option 'ssl': {error}") from error

    def _find_master(self) -> tuple[str, int]:
        # redis.Sentinel would do, but its error prints each client, and some releases put the password there.
        answers, refusals = [], 0
        for address in self.addresses:
            try:
                with self._sentinel(*address) as sentinel:
                    master = sentinel.sentinel_master(self._options.master_name)
            except redis.RedisError as error:
                refusals += not isinstance(translate(error, self), StoreUnavailable)
                answers.append(str(error))
                continue
            if master["is_sdown"] or master["is_odown"]:
                answers.append("the master is down")
            elif master["num-other-sentinels"] < self._options.min_other_sentinels:
                answers.append("it sees fewer than min_other_sentinels")
            else:
                self.addresses = [address, *(each for each in self.addresses if each != address)]
                return master["ip"], master["port"]
        kind = StoreError if refusals == len(self.addresses) else StoreUnavailable
        raise kind(f"Found no Redis master {self}: {'; '.join(answers)}")

    def _sentinel(self, host: str, port: int) -> Any:
        arguments: dict[str, Any] = {
            "socket_timeout": self._options.socket_connect_timeout,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            **(self._options.sentinel_kwargs or {}),
        }
        arguments.setdefault("socket_connect_timeout", arguments["socket_timeout"])
        try:
            return redis.Redis(host, port, **arguments)
        except TypeError as error:
            raise ConfigurationError(f"Bad value for the option 'sentinel_kwargs': {error}") from error


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.port != 0 and not parts.fragment:
            return parts
    except ValueError:
        pass  # Its text may quote a piece of the password.
    raise ConfigurationError(
        "The Redis URL has a bad host or port. In a password, write / ? # as %2F %3F %23"
    )


def _tls_arguments(options: ConnectionOptions, *, wanted: bool) -> dict[str, Any] | None:
    names = [field.name for field in dataclasses.fields(options) if field.name.startswith("ssl_")]
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    if not wanted and options.ssl is None:
        if given:
            raise ConfigurationError(
                f"The option {next(iter(given))!r} needs TLS: use a rediss URL, or set broker_use_ssl"
            )
        return None
    arguments = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **given, **(options.ssl or {})}
    # redis-py would report this as a server that cannot be reached, and a worker would try for ever.
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if (path := arguments.get(name)) and not os.access(path, os.R_OK):
            raise ConfigurationError(f"Bad value for the option {name!r}: cannot read that file")
    # redis-py checks the host's name by default only from 6.0.
    arguments.setdefault("ssl_check_hostname", arguments["ssl_cert_reqs"] != ssl.CERT_NONE)
    return arguments
