"""The kombu transport over any Store.

Features: direct, topic and fanout exchanges; priorities; delays in the store; message and queue expiry for
transient queues; publish batches; Celery's event loop. No heartbeats, and no headers exchanges.
"""

from importlib.metadata import version
from typing import Any

from amqp.exceptions import ChannelError
from kombu.transport import base

from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.transport.base import BrokerTransport
from kombu_hermes.transport.channel import Channel
from kombu_hermes.transport.connection import StoreConnection


class Transport(BrokerTransport, base.Transport):  # type: ignore[misc]
    """What kombu opens for the URL of a store."""

    driver_type = "hermes"
    driver_name = "kombu-hermes"
    implements = base.Transport.implements.extend(
        asynchronous=True,
        batch_publish=True,
        exchange_type=frozenset(["direct", "topic", "fanout"]),
        heartbeats=False,
    )

    connection_errors = recoverable_connection_errors = (StoreUnavailable,)
    channel_errors = (ChannelError,)
    recoverable_channel_errors = ()

    def broker_options(self) -> dict[str, Any]:
        return ({"ssl": self.client.ssl} if self.client.ssl else {}) | super().broker_options()

    def driver_version(self) -> str:
        return version("kombu-hermes")

    def establish_connection(self) -> StoreConnection:
        return StoreConnection(self.client, self.broker)

    def verify_connection(self, connection: StoreConnection) -> bool:
        return connection.connected

    def close_connection(self, connection: StoreConnection) -> None:
        connection.close()

    def create_channel(self, connection: StoreConnection) -> Channel:
        return connection.open_channel()

    def close_channel(self, channel: Channel) -> None:
        channel.close()

    def drain_events(self, connection: StoreConnection, timeout: float | None = None, **_: Any) -> None:
        connection.consumers.drain_events(timeout)

    def register_with_event_loop(self, connection: StoreConnection, loop: Any) -> None:
        connection.consumers.attach(loop)

    def unregister_from_event_loop(self, connection: StoreConnection, loop: Any) -> None:
        connection.consumers.detach()


class SentinelTransport(Transport):
    """The URLs that kombu takes for failover are here the sentinels of one master."""

    def broker_url(self) -> str:
        return ";".join(self.client.alt) or super().broker_url()

    def failover_urls(self) -> list[str]:
        return []


class UncontrolledTransport(Transport):
    """For a store without records. Without fanout, Celery starts no remote control."""

    driver_type = "hermes-uncontrolled"
    implements = Transport.implements.extend(exchange_type=frozenset(["direct", "topic"]))
