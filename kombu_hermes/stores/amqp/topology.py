"""How PHP declares a queue and publishes to it."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import amqp

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.amqp.options import AmqpConnectionOptions
from kombu_hermes.stores.amqp.refusals import refuses_transient_queue, transient_queue_error

#: AMQP allows 255 bytes, and the longest suffix that we add has 21.
MAX_NAME_BYTES = 230


class Route(NamedTuple):
    """Where a publish goes."""

    exchange: str
    key: str
    #: Whether it is an error that no queue takes the message.
    mandatory: bool = True


def check_name(queue: str) -> None:
    if not queue.isprintable() or not 0 < len(queue.encode()) <= MAX_NAME_BYTES:
        raise StoreError(
            f"{queue[:60]!r} cannot name a RabbitMQ queue: use 1 to {MAX_NAME_BYTES} bytes of printable text"
        )


@contextlib.contextmanager
def explaining_406(name: str, advice: str) -> Iterator[None]:
    try:
        yield
    except amqp.PreconditionFailed as error:
        raise StoreError(
            f"RabbitMQ refused to declare {name!r} (406), as it already exists with other settings. "
            f"{advice} RabbitMQ said: {error.reply_text}"
        ) from error


class Topology:
    """Hermes's LazyRabbitMqDriver: a queue with no arguments, reached through the default exchange."""

    def __init__(self, options: AmqpConnectionOptions, *, durable: bool | None = True) -> None:
        self._options = options
        self._durable = durable is not False
        #: Nobody has said how PHP declares its queues.
        self.guesses_durability = durable is None

    def is_shared(self, queue: str) -> bool:
        return self._options.priority_of(queue) is not None

    def is_broadcast(self, queue: str) -> bool:
        """Whether the name stands for an exchange, from which each consumer has a queue of its own."""
        return False

    def declare(self, channel: amqp.Channel, queue: str) -> tuple[str, int, int]:
        """Declare as PHP does. Returns the name, and the numbers of ready messages and of consumers."""
        advice = (
            "Hermes declares its queue with no arguments: durable from 6.0, and not durable before. "
            f"If PHP's is {'not ' if self._durable else ''}durable, set the transport option "
            f"durable={str(not self._durable).lower()}. Otherwise, drain the queue and delete it."
        )
        try:
            with explaining_406(queue, advice):
                declared: tuple[str, int, int] = channel.queue_declare(
                    queue, durable=self._durable, auto_delete=False
                )
        except amqp.InternalError as error:
            if not refuses_transient_queue(error):
                raise
            remedy = "Move PHP to Hermes 6 and remove the transport option durable=false"
            raise transient_queue_error(queue, remedy) from error
        return declared

    def subscribe(self, channel: amqp.Channel, queue: str) -> str:
        """The broker's name for the queue from which this channel reads ``queue``."""
        return queue

    def route(self, queue: str) -> Route:
        return Route("", queue)

    def properties(self, queue: str) -> dict[str, Any]:
        return {"delivery_mode": 2}

    def is_quorum(self, queue: str) -> bool:
        """Whether the failed and delay queues of ``queue`` are replicated."""
        return False

    def has_quorum_delays(self, queue: str) -> bool:
        return self.is_quorum(queue) or (self._options.quorum_delays and not self.is_broadcast(queue))
