"""The options of a Redis connection, and those of Hermes's layout on it."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.options import Options, flag, option, positive_seconds, seconds, text


def _whole_number(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("expected a whole number, 0 or more")
    return int(value)


def _name(value: Any) -> str:
    if not text(value):
        raise ValueError("expected a name")
    return str(value)


def _table(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("expected a dict")
    return dict(value)


def _tcp_options(value: Any) -> dict[int, int]:
    table = _table(value)
    if not all(isinstance(each, int) for each in (*table, *table.values())):
        raise ValueError("expected numbers, such as {socket.TCP_KEEPIDLE: 60}")
    return table


def _verify_mode(value: Any) -> ssl.VerifyMode:
    if isinstance(value, int):
        return ssl.VerifyMode(value)
    word = text(value).upper().removeprefix("CERT_")
    if word not in ("REQUIRED", "OPTIONAL", "NONE"):
        raise ValueError("expected required, optional or none")
    return ssl.VerifyMode[f"CERT_{word}"]


def _tls_settings(value: Any) -> dict[str, Any] | None:
    """Celery's ``broker_use_ssl``."""
    if isinstance(value, bool):
        return {} if value else None
    settings = _table(value)
    if strangers := [name for name in settings if not str(name).startswith("ssl_")]:
        raise ValueError(f"expected redis-py's ssl_* names, not {strangers[0]!r}")
    if "ssl_cert_reqs" in settings:
        settings["ssl_cert_reqs"] = _verify_mode(settings["ssl_cert_reqs"] or ssl.CERT_NONE)
    return settings


def _layout(value: Any) -> str:
    if value not in ("set", "zset"):
        raise ValueError("expected set or zset")
    return str(value)


@dataclass(frozen=True)
class ConnectionOptions(Options):
    """What any store on Redis takes, under kombu's names."""

    visibility_timeout: float = option(30.0, seconds)
    global_keyprefix: str = option("", text)
    virtual_host: int | None = option(None, _whole_number)
    client_name: str | None = option(None, _name)
    health_check_interval: float = option(25.0, positive_seconds)
    socket_timeout: float = option(10.0, positive_seconds)
    socket_connect_timeout: float = option(5.0, positive_seconds)
    socket_keepalive: bool = option(True, flag)
    socket_keepalive_options: Mapping[int, int] | None = option(None, _tcp_options, in_url=False)

    master_name: str | None = option(None, _name)
    min_other_sentinels: int = option(0, _whole_number)
    sentinel_kwargs: Mapping[str, Any] | None = option(None, _table, in_url=False)

    ssl_cert_reqs: int | None = option(None, _verify_mode)
    ssl_check_hostname: bool | None = option(None, flag)
    ssl_ca_certs: str | None = option(None, _name)
    ssl_certfile: str | None = option(None, _name)
    ssl_keyfile: str | None = option(None, _name)
    ssl: Mapping[str, Any] | None = option(None, _tls_settings, in_url=False)


@dataclass(frozen=True)
class RedisOptions(ConnectionOptions):
    layout: str = option("set", _layout)
    schedule_key: str = option("hermes_schedule", _name)
    stats_key: str | None = option(None, _name)

    def __post_init__(self) -> None:
        if self.stats_key and self.layout != "zset":
            raise ConfigurationError("The option 'stats_key' needs layout='zset'")
        if self.stats_key and self.serializer:
            raise ConfigurationError(
                "The option 'stats_key' cannot go with 'serializer': Redis reads each type from Hermes's JSON"
            )
