"""The options of the RabbitMQ schemes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from kombu_hermes.options import Options, flag, option


def _ssl(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    return {} if flag(value) else None


def _login_method(value: Any) -> str:
    if value not in ("PLAIN", "AMQPLAIN", "EXTERNAL", "GSSAPI"):
        raise ValueError("expected PLAIN, AMQPLAIN, EXTERNAL or GSSAPI")
    return str(value)


@dataclass(frozen=True)
class AmqpConnectionOptions(Options):
    """The options that Hermes's and RabbitRun's schemes share."""

    #: These reach kombu's own connection, as on amqp://.
    passed_through: ClassVar[frozenset[str]] = frozenset(
        {"channel_max", "client_properties", "confirm_publish", "frame_max", "locale", "socket_settings"}
        | {"on_blocked", "on_open", "on_tune_ok", "on_unblocked", "read_timeout", "write_timeout"}
    )

    ssl: Mapping[str, Any] | None = option(None, _ssl)
    login_method: str = option("PLAIN", _login_method)
    #: Delay queues are quorum queues, which keep a due message until its queue has taken it.
    quorum_delays: bool = option(False, flag)


@dataclass(frozen=True)
class AmqpOptions(AmqpConnectionOptions):
    """The options of Hermes's queues on RabbitMQ."""

    #: None is taken as true, with a warning if Python is the first to declare a queue.
    durable: bool | None = option(None, flag)
