"""What every transport of this project does with its kombu Connection."""

import functools
import re
import sys
import warnings
from importlib.metadata import entry_points
from typing import Any
from urllib.parse import quote, unquote

from kombu import Connection

from kombu_hermes import paths
from kombu_hermes.broker import Broker
from kombu_hermes.errors import ConfigurationError, UnknownOptionWarning
from kombu_hermes.schemes import SCHEMES
from kombu_hermes.transport.patches.kombu import keep_urls_whole_on_failover
from kombu_hermes.urls import hide_password, split_query

_URL = re.compile(
    r"(?P<scheme>[^:]*)://(?:(?P<broker_user>[^:/]*)(?::(?P<broker_password>[^/]*))?@)?"
    r"(?P<host>\[[^/]*\]|[^:/]*)(?::(?P<broker_port>[^/]*))?(?:/(?P<broker_vhost>.*))?",
    re.DOTALL,
)
_ADDRESS = {"broker_user", "broker_password", "broker_port"}
_REDIS = _ADDRESS | {"broker_vhost"}
_AMQP = _ADDRESS | {"broker_vhost", "broker_login_method"}
#: What each kind of URL has a place for, by the last word of its scheme. Any other takes none.
_ACCEPTED = {
    "amqp": _AMQP,
    "amqps": _AMQP,
    "redis": _REDIS,
    "rediss": _REDIS,
    "sentinel": _REDIS,
    "sqs": _ADDRESS,
}
#: Celery's and kombu's defaults, which cannot be told from a user's choice.
_USUAL_TIMEOUTS = (None, 4, 5)


class BrokerTransport:
    """Gives a kombu transport its Broker. Mix it in first: ``client.hostname`` then holds the whole URL."""

    can_parse_url = True
    client: Connection

    def __init__(self, client: Connection, **kwargs: Any) -> None:
        super().__init__(client, **kwargs)  # type: ignore[call-arg]
        if client.alt:
            keep_urls_whole_on_failover(client, SCHEMES)
        layers = _celery_layers() if "celery" in sys.modules else []
        url, options = ";".join([str(client.hostname), *client.alt]), client.transport_options
        if paths.is_unfixed(url, options):
            client.transport_options = paths.fixed(url, options)  # The connection's clones inherit this.
            for layer in layers:
                layer.on_relative_path()

    @functools.cached_property
    def broker(self) -> Broker:
        """Checks the URL and the options, with no I/O."""
        return Broker(*_apply_settings(self.client, self.broker_url(), self.broker_options()))

    def broker_url(self) -> str:
        return str(self.client.hostname)

    def failover_urls(self) -> list[str]:
        """The URLs of the brokers that kombu would try in turn, if there are several."""
        return list(self.client.alt)

    def broker_options(self) -> dict[str, Any]:
        return dict(self.client.transport_options)

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        return uri if include_password else hide_password(uri, mask)


@functools.cache
def _celery_layers() -> list[Any]:
    """Prepare the workers of an app that imports nothing. An entry point keeps imports pointing down."""
    return [entry_point.load() for entry_point in entry_points(group="kombu_hermes.celery")]


def _apply_settings(client: Connection, url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Write settings such as Celery's broker_user into the URL and the options, or refuse them."""
    scheme = url.partition("://")[0]
    accepted = _ACCEPTED.get(scheme.rpartition("-")[2], set())
    given = _given(client)
    if refused := sorted(given.keys() - accepted):
        raise ConfigurationError(
            f"{scheme}:// cannot use the setting {refused[0]}. Remove it: the URL and the options say it all"
        )
    address, query = split_query(url)
    if client.connect_timeout not in _USUAL_TIMEOUTS:
        if accepted is _REDIS:
            timeout = query.get("socket_connect_timeout", client.connect_timeout)
            options = {"socket_connect_timeout": timeout, **options}
        elif accepted is not _AMQP:
            text = f"The setting broker_connection_timeout has no effect on {scheme}://"
            warnings.warn(text, UnknownOptionWarning, stacklevel=2)
    if (database := options.get("virtual_host", query.get("virtual_host"))) is not None:
        _agree("broker_vhost", given.pop("broker_vhost", None), str(database))
    given.pop("broker_login_method", None)  # The transport that accepts it passes it on.
    if not given:
        return url, options
    servers = (_fill(server, given) for server in re.split(r";(?=[\w+.-]+://)", address))
    return ";".join(servers) + url[len(address) :], options


def _given(client: Connection) -> dict[str, str]:
    settings = {
        "broker_user": client.userid,
        "broker_password": client.password,
        "broker_port": client.port,
        "broker_vhost": None if client.virtual_host == "/" else client.virtual_host,
        "broker_login_method": client.login_method,
        "credential_provider": getattr(client, "credential_provider", None),  # It came with kombu 5.6.
    }
    return {name: str(value) for name, value in settings.items() if value}


def _fill(url: str, given: dict[str, str]) -> str:
    if (found := _URL.fullmatch(url)) is None:
        return url  # The store says what is wrong with it.
    parts = found.groupdict("")
    for name, value in given.items():
        if parts[name]:
            _agree(name, value, unquote(parts[name]))
        else:
            # kombu's Redis transport also takes a database as "/3".
            parts[name] = quote(
                value[1:] if name == "broker_vhost" and _is_path(value, url) else value, safe=""
            )
    user, password, port = parts["broker_user"], parts["broker_password"], parts["broker_port"]
    login = f"{user}:{password}@" if user or password else ""
    path = parts["broker_vhost"]
    return f"{parts['scheme']}://{login}{parts['host']}{port and ':' + port}{path and '/' + path}"


def _is_path(value: str, url: str) -> bool:
    return bool(re.fullmatch(r"/\d+", value)) and "amqp" not in url.partition("://")[0]


def _agree(name: str, setting: str | None, written: str) -> None:
    if setting is None:
        return
    if (setting.strip("/") != written.strip("/")) if name == "broker_vhost" else (setting != written):
        raise ConfigurationError(f"The setting {name} contradicts the URL or its options. Keep only one")
