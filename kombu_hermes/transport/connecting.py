"""What every transport of this project does with its kombu Connection."""

import functools
import sys
from importlib.metadata import entry_points
from typing import Any

from kombu import Connection

from kombu_hermes.broker import Broker
from kombu_hermes.schemes import SCHEMES
from kombu_hermes.urls import hide_password


class BrokerTransport:
    """Mix in before kombu's Transport. ``client.hostname`` then holds the whole URL."""

    can_parse_url = True
    client: Connection

    def __init__(self, client: Connection, **kwargs: Any) -> None:
        super().__init__(client, **kwargs)  # type: ignore[call-arg]
        if client.alt:
            client.switch = functools.partial(_switch, client)
        if "celery" in sys.modules:
            _load_celery_layer()

    @functools.cached_property
    def broker(self) -> Broker:
        """Checks the URL and the options, with no I/O."""
        return Broker(self.broker_url(), self.broker_options())

    def broker_url(self) -> str:
        return str(self.client.hostname)

    def broker_options(self) -> dict[str, Any]:
        return dict(self.client.transport_options)

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        return uri if include_password else hide_password(uri, mask)


def _switch(client: Connection, url: str) -> None:
    """kombu's failover takes the next URL apart, whatever ``can_parse_url`` says, and chokes on a query."""
    scheme = url.partition("://")[0]
    Connection.switch(client, f"{scheme}://" if scheme in SCHEMES else url)
    if scheme in SCHEMES:
        client.hostname = url


@functools.cache
def _load_celery_layer() -> None:
    """An app that imports nothing still needs the worker's side. By entry point, as imports point down."""
    for entry_point in entry_points(group="kombu_hermes.celery"):
        entry_point.load()
