"""RabbitRun's exchanges and queues."""

import uuid
from dataclasses import dataclass
from typing import Any, ClassVar

import amqp

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.formats.base import Format
from kombu_hermes.formats.rabbitrun import PubSubFormat, RabbitRunFormat
from kombu_hermes.options import Options, option
from kombu_hermes.stores.amqp.options import AmqpConnectionOptions
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.amqp.topology import Route, Topology, explaining_406

_PUBSUB_FORMAT = PubSubFormat()


def _exchange(name: str) -> str:
    return f"{name}_exchange"


def _queue_type(value: Any) -> str:
    if value not in ("classic", "quorum"):
        raise ValueError("expected classic or quorum")
    return str(value)


def _names(value: Any) -> frozenset[str]:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else list(value)
    if not all(isinstance(name, str) and name for name in names):
        raise ValueError("expected a list of names")
    return frozenset(names)


@dataclass(frozen=True)
class RabbitRunOptions(AmqpConnectionOptions):
    """The options of ``rabbitrun-amqp://``."""

    wire_format: ClassVar[Format] = RabbitRunFormat()

    queue_type: str = option("classic", _queue_type)
    pubsub: frozenset[str] = option(frozenset(), _names)

    def __post_init__(self) -> None:
        if unlisted := sorted(self.pubsub.difference(self.priorities.values())):
            raise ConfigurationError(
                f"Bad value for the option 'pubsub': add {unlisted[0]!r} to 'priorities' too"
            )

    def format_for(self, queue: str) -> Format:
        return _PUBSUB_FORMAT if queue in self.pubsub else super().format_for(queue)

    def queue_for_type(self, type: str, priority: int) -> str:
        """The type is the queue's name, so a type that names a queue needs no priority."""
        return type if self.priority_of(type) is not None else self.queue_for(priority)


class RabbitRunTopology(Topology):
    """A durable queue behind the direct exchange ``<name>_exchange``. For pub/sub, a fanout of that name."""

    _options: RabbitRunOptions

    def is_broadcast(self, queue: str) -> bool:
        return queue in self._options.pubsub

    def is_quorum(self, queue: str) -> bool:
        return self._options.queue_type == "quorum" and not self.is_broadcast(queue)

    def declare(self, channel: amqp.Channel, queue: str) -> tuple[str, int, int]:
        exchange, broadcast = _exchange(queue), self.is_broadcast(queue)
        advice = (
            "RabbitRun uses a name for a queue or for pub/sub. List only the latter in the option pubsub."
        )
        with explaining_406(exchange, advice):
            kind = "fanout" if broadcast else "direct"
            channel.exchange_declare(exchange, kind, durable=not broadcast, auto_delete=False)
        if broadcast:
            return queue, 0, 0
        quorum = self.is_quorum(queue)
        advice = (
            "RabbitRun declares a classic queue, and its older releases a quorum queue. If PHP's is of the "
            f"other kind, set the transport option queue_type={'classic' if quorum else 'quorum'}."
        )
        with explaining_406(queue, advice):
            declared: tuple[str, int, int] = channel.queue_declare(
                queue, durable=True, auto_delete=False, arguments={"x-queue-type": "quorum"} if quorum else {}
            )
        channel.queue_bind(queue, exchange)
        return declared

    def subscribe(self, channel: amqp.Channel, queue: str) -> str:
        if not self.is_broadcast(queue):
            return queue
        self.declare(channel, queue)
        # It ends with the connection, not with the consumer, so a worker that pauses misses nothing.
        own = f"{queue}-{uuid.uuid4().hex[:20]}"
        channel.queue_declare(own, exclusive=True, auto_delete=False)
        channel.queue_bind(own, _exchange(queue))
        return own

    def route(self, queue: str) -> Route:
        if not self.is_shared(queue):
            return super().route(queue)
        return Route(_exchange(queue), "", mandatory=not self.is_broadcast(queue))

    def properties(self, queue: str) -> dict[str, Any]:
        is_job = self.is_shared(queue) and not self.is_broadcast(queue)
        return super().properties(queue) | ({"content_type": "text/plain"} if is_job else {})


class RabbitRunStore(AmqpStore):
    """The RabbitMQ store, with RabbitRun's exchanges and queues."""

    options_class: ClassVar[type[Options]] = RabbitRunOptions

    @staticmethod
    def _topology_for(options: Options) -> Topology:
        assert isinstance(options, RabbitRunOptions)
        return RabbitRunTopology(options)
