"""The options of a Redis connection, and those of Hermes's layout on it."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.options import Options, flag, option, positive_seconds, seconds, text
from kombu_hermes.stores.redis.layouts import advice_for
from kombu_hermes.stores.redis.presence import DEFAULT_LEASE


class _Seconds(float):
    """A default, which can be told from the same number when a user gives it."""


class _Name(str):
    """A default, which can be told from the same text when a user gives it."""


_USUAL_TIMEOUT: float = _Seconds(30)
_USUAL_LAYOUT: str = _Name("set")
_USUAL_SCHEDULE: str = _Name("hermes_schedule")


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
    if value in ("stream", "streams"):
        raise ValueError(advice_for("stream"))
    if value not in ("set", "zset", "list"):
        raise ValueError("expected set, zset or list")
    return str(value)


def _schedules(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        value = dict(pair.partition(":")[::2] for pair in value.split(","))
    table = _table(value)
    if not all(isinstance(each, str) and each for each in (*table, *table.values())):
        raise ValueError("expected a table such as {'php': 'php_schedule'}")
    return table


@dataclass(frozen=True)
class ConnectionOptions(Options):
    """What any store on Redis takes, under kombu's names."""

    visibility_timeout: float = option(_USUAL_TIMEOUT, seconds)
    global_keyprefix: str = option("", text)
    virtual_host: int | None = option(None, _whole_number)
    client_name: str | None = option(None, _name)
    health_check_interval: float = option(25.0, seconds)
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

    @property
    def spares_stalled_workers(self) -> bool:
        """Whether a lapsed lease waits for a worker that is still connected: see presence.py."""
        return isinstance(self.visibility_timeout, _Seconds)

    @property
    def lease_seconds(self) -> float:
        return DEFAULT_LEASE if self.spares_stalled_workers else self.visibility_timeout


@dataclass(frozen=True)
class RedisOptions(ConnectionOptions):
    """The options of ``hermes-redis://``."""

    layout: str = option(_USUAL_LAYOUT, _layout)
    schedule_key: str = option(_USUAL_SCHEDULE, _name)
    stats_key: str | None = option(None, _name)
    forward_schedules: Mapping[str, str] = option({}, _schedules)

    @property
    def is_layout_given(self) -> bool:
        return not isinstance(self.layout, _Name)

    @property
    def has_schedule(self) -> bool:
        """Whether PHP keeps delayed messages in ``schedule_key``."""
        return self.layout == "set" or not isinstance(self.schedule_key, _Name)

    def __post_init__(self) -> None:
        shared, schedules = set(self.priorities.values()), list(self.forward_schedules.values())
        taken = {*shared, *self.forward_schedules, *([self.schedule_key] if self.has_schedule else ())}
        if shared & self.forward_schedules.keys() or len(set(schedules) - taken) < len(schedules):
            raise ConfigurationError(
                "The option 'forward_schedules' must give each queue a key that has no other use, "
                "and cannot name a queue in 'priorities'"
            )
        if self.stats_key and self.layout != "zset":
            raise ConfigurationError("The option 'stats_key' needs layout='zset'")
        if self.stats_key and self.serializer:
            raise ConfigurationError(
                "The option 'stats_key' cannot go with 'serializer': Redis reads each type from Hermes's JSON"
            )
