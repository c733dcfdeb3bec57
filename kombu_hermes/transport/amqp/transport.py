"""The connection to RabbitMQ, and the transport that opens it."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import amqp
from kombu.transport import pyamqp

from kombu_hermes.broker import Broker
from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.amqp.publisher import Publisher
from kombu_hermes.stores.amqp.refusals import as_refusal
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.transport.amqp.channel import Channel
from kombu_hermes.transport.amqp.destinations import Destinations
from kombu_hermes.transport.amqp.server_limits import ServerLimits
from kombu_hermes.transport.amqp.settler import Settler
from kombu_hermes.transport.base import BrokerTransport
from kombu_hermes.transport.consumer.admission import Admission
from kombu_hermes.transport.consumer.settlements import Release
from kombu_hermes.transport.patches.kombu import ReportsLostConnection

#: How long a cancel or a close waits for RabbitMQ's answer. py-amqp would wait for ever.
CLOSE_SECONDS = 10.0


class Connection(pyamqp.Connection):  # type: ignore[misc]
    """kombu's AMQP connection, with the parts that its channels share."""

    Channel = Channel

    def __init__(self, broker: Broker, **settings: Any) -> None:
        assert isinstance(broker.store, AmqpStore)
        super().__init__(**broker.store.settings | settings)
        self.broker = broker
        self.destinations = Destinations(broker.options, broker.store.topology)
        self.admission = Admission(broker)
        self.settler = Settler(broker.store)
        #: The broker's name for each queue that this connection reads.
        self.sources: dict[str, str] = {}
        self._store = broker.store

    @cached_property
    def publisher(self) -> Publisher:
        return Publisher(self, self._store.topology)

    @cached_property
    def limits(self) -> ServerLimits:
        return ServerLimits(self._store, self.server_properties)

    @contextlib.contextmanager
    def answering_in_time(self) -> Iterator[None]:
        """After one timeout the socket is shut, so that each later request fails at once."""
        if not self.connected:
            yield
            return
        sock = self.sock
        usual = sock.gettimeout()
        sock.settimeout(CLOSE_SECONDS)
        try:
            yield
        except TimeoutError:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            raise
        finally:
            with contextlib.suppress(OSError):  # It may be closed by now.
                sock.settimeout(usual)

    def own_channels(self) -> list[Any]:
        return [each for each in list((self.channels or {}).values()) if isinstance(each, Channel)]

    def serve_worker(self, allowance: Callable[[], int] | None) -> None:
        """Deliver what must not run too. RabbitMQ pushes messages, so ``allowance`` has no effect."""
        self.admission.serves_worker = True

    def count_close_as_crash(self) -> None:
        for channel in self.own_channels():
            channel.on_close = Release(crashed=True)


class Transport(BrokerTransport, ReportsLostConnection, pyamqp.Transport):  # type: ignore[misc]
    """What kombu opens for the URL of a RabbitMQ that is shared with PHP."""

    implements = pyamqp.Transport.implements.extend(batch_publish=True)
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
        try:
            connection.connect()
        except (amqp.AMQPError, OSError) as error:
            connection.collect()
            refusal = as_refusal(error, connection.host)
            # Celery would try again for ever. With several URLs, another server may accept our TLS.
            if refusal and not (isinstance(error, OSError) and self.client.alt):
                raise refusal from error
            raise
        return connection

    def close_connection(self, connection: Connection) -> None:
        try:
            for channel in connection.own_channels():
                with contextlib.suppress(*self.connection_errors):
                    channel.hand_back()
            with connection.answering_in_time():
                super().close_connection(connection)
        finally:
            self.on_connection_lost(connection)

    def on_connection_lost(self, connection: Connection) -> None:
        connection.settler.detach()
        connection.broker.close()

    def drain_events(self, connection: Connection, **options: Any) -> Any:
        if connection.settler.retry_if_due():
            return None
        return super().drain_events(connection, **options)

    def register_with_event_loop(self, connection: Connection, loop: Any) -> None:
        super().register_with_event_loop(connection, loop)
        connection.settler.attach(loop)

    def qos_semantics_matches_spec(self, connection: Connection) -> bool:
        """False makes Celery ask for one prefetch limit across queues, which a quorum queue refuses."""
        is_refused = connection.destinations.has_quorum_queues or connection.limits.refuses_shared_prefetch
        return is_refused or bool(super().qos_semantics_matches_spec(connection))

    @property
    def default_connection_params(self) -> dict[str, Any]:
        """None: the URL says it all, and a clone would take these for the user's own settings."""
        return {}


class SSLTransport(Transport):
    """For hermes-amqps://, whose scheme turns TLS on."""

    default_port = pyamqp.DEFAULT_SSL_PORT
