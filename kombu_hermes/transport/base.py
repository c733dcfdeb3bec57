"""What every transport of this project does with its kombu Connection."""

import functools
import sys
from importlib.metadata import entry_points
from typing import Any

from kombu import Connection

from kombu_hermes.broker import Broker
from kombu_hermes.schemes import SCHEMES
from kombu_hermes.transport.patches.kombu import keep_urls_whole_on_failover
from kombu_hermes.transport.settings import apply_settings
from kombu_hermes.urls import hide_password


class BrokerTransport:
    """Gives a kombu transport its Broker. Mix it in first: ``client.hostname`` then holds the whole URL."""

    can_parse_url = True
    client: Connection

    def __init__(self, client: Connection, **kwargs: Any) -> None:
        super().__init__(client, **kwargs)  # type: ignore[call-arg]
        if client.alt:
            keep_urls_whole_on_failover(client, SCHEMES)
        if "celery" in sys.modules:
            _load_celery_layer()

    @functools.cached_property
    def broker(self) -> Broker:
        """Checks the URL and the options, with no I/O."""
        return Broker(*apply_settings(self.client, self.broker_url(), self.broker_options()))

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
def _load_celery_layer() -> None:
    """Prepare the workers of an app that imports nothing. An entry point keeps imports pointing down."""
    for entry_point in entry_points(group="kombu_hermes.celery"):
        entry_point.load()
