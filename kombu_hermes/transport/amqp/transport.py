"""Connecting."""

import contextlib
from functools import cached_property
from typing import Any

from kombu.transport import pyamqp

from kombu_hermes.broker import Broker
from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.amqp.publisher import Publisher
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.transport.amqp.channel import Channel
from kombu_hermes.transport.amqp.routing import Router
from kombu_hermes.transport.connecting import BrokerTransport


class Connection(pyamqp.Connection):  # type: ignore[misc]
    Channel = Channel

    def __init__(self, broker: Broker, **settings: Any) -> None:
        assert isinstance(broker.store, AmqpStore)
        super().__init__(**broker.store.settings | settings)
        self.broker = broker
        self.router = Router(broker.options, broker.store.topology)
        #: The broker's name for each queue that this connection reads.
        self.sources: dict[str, str] = {}
        self._topology = broker.store.topology

    @cached_property
    def publisher(self) -> Publisher:
        return Publisher(self, self._topology)


class Transport(BrokerTransport, pyamqp.Transport):  # type: ignore[misc]
    connection_errors = (*pyamqp.Transport.connection_errors, StoreUnavailable)
    recoverable_connection_errors = (*pyamqp.Transport.recoverable_connection_errors, StoreUnavailable)

    def broker_options(self) -> dict[str, Any]:
        """The store's connection needs Celery's broker_use_ssl and broker_login_method too."""
        settings = {"ssl": self.client.ssl, "login_method": self.client.login_method}
        return {name: value for name, value in settings.items() if value} | super().broker_options()

    def establish_connection(self) -> Connection:
        passed, given = self.broker.options.passed_through, self.client.transport_options
        connection = Connection(
            self.broker,
            connect_timeout=self.client.connect_timeout,
            heartbeat=self.client.heartbeat,
            **{name: value for name, value in given.items() if name in passed},
        )
        connection.client = self.client
        connection.connect()
        return connection

    def close_connection(self, connection: Connection) -> None:
        try:
            for channel in list((connection.channels or {}).values()):
                if isinstance(channel, Channel):
                    with contextlib.suppress(*self.connection_errors):
                        channel.hand_back()
            super().close_connection(connection)
        finally:
            connection.broker.close()

    def _collect(self, connection: Connection | None) -> None:
        super()._collect(connection)
        if connection is not None:
            connection.broker.close()

    def qos_semantics_matches_spec(self, connection: Connection) -> bool:
        """False makes Celery ask for one prefetch limit across queues, which a quorum queue refuses."""
        return connection.router.has_quorum_queues or bool(super().qos_semantics_matches_spec(connection))

    @property
    def default_connection_params(self) -> dict[str, Any]:
        """None: the URL says it all, and a clone would take these for the user's own settings."""
        return {}


class SSLTransport(Transport):
    """For hermes-amqps://, whose scheme turns TLS on."""

    default_port = pyamqp.DEFAULT_SSL_PORT
