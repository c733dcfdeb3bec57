"""What the transports need of kombu beyond its public interface."""

import functools
from collections.abc import Container
from typing import Any

from kombu import Connection
from kombu.serialization import registry
from kombu.utils import json as kombu_json


def has_standard_json_decoder() -> bool:
    """An app may replace or disable kombu's JSON decoder, and the registry has no public way to ask."""
    json = "application/json"
    return registry._decoders.get(json) is kombu_json.loads and json not in registry._disabled_content_types


def keep_urls_whole_on_failover(client: Connection, schemes: Container[str]) -> None:
    """``Connection.switch`` takes the next URL apart despite ``can_parse_url``, and raises on a query."""

    @functools.wraps(Connection.switch)
    def switch(url: str) -> None:
        scheme = url.partition("://")[0]
        Connection.switch(client, f"{scheme}://" if scheme in schemes else url)
        if scheme in schemes:
            client.hostname = url

    client.switch = switch


class ReportsLostConnection:
    """A mixin for a transport. kombu drops a broken connection through ``_collect``, without closing it."""

    def on_connection_lost(self, connection: Any) -> None:
        raise NotImplementedError

    def _collect(self, connection: Any) -> None:
        super()._collect(connection)  # type: ignore[misc]
        if connection is not None:
            self.on_connection_lost(connection)
