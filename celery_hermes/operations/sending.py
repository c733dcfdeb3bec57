"""Sending messages that an operator has written."""

import contextlib
from collections.abc import Callable, Sequence

from celery_hermes.extension import hermes_of
from celery_hermes.operations.deployment import Deployment
from kombu_hermes.errors import UnknownPriority
from kombu_hermes.formats.base import Extension
from kombu_hermes.message import Message
from kombu_hermes.options import DEFAULT_PRIORITY
from kombu_hermes.stores.values import Item
from kombu_hermes.transport.codec.shapes import lane_in


class Sending:
    """Routes, checks and sends. It uses the app's ledger, since RabbitRun skips a job that has no row."""

    def __init__(self, deployment: Deployment, queue: str | None, priority: int | None) -> None:
        """``queue`` or ``priority`` applies to each message that has no priority of its own."""
        self._broker = broker = deployment.broker
        self._queue = queue
        self._priority = priority
        # Not deployment.hermes, which imports the task modules. They may be what is broken.
        hermes = hermes_of(deployment.app)
        self._ledger = hermes.ledger if hermes else None
        if (
            queue is not None
            and queue not in deployment.app.amqp.queues
            and broker.options.priority_of(queue) is None
        ):
            deployment.queues([queue])  # This refuses a misspelt name.

    def queue_for(self, type: str, own_priority: int | None = None, origin: str | None = None) -> str:
        """``origin`` is where the message was found. It goes there again, unless the operator has chosen."""
        if self._queue is not None and own_priority is None:
            return self._queue
        if origin is not None and self._priority is None:
            return origin
        options = self._broker.options
        try:
            chosen = next(
                each for each in (own_priority, self._priority, DEFAULT_PRIORITY) if each is not None
            )
            return options.queue_for_type(type, chosen)
        except UnknownPriority as error:
            known = ", ".join(f"{number} ({queue})" for number, queue in options.priorities.items())
            raise UnknownPriority(f"{error}. The priorities option has {known}.") from None

    def pack(self, message: Message, queue: str, extension: Extension | None = None) -> Item:
        """Raises SerializeError for whatever ``send`` would refuse."""
        if self._ledger:
            self._ledger.check(message, queue)
        item = self._broker.pack(queue, message, extension)
        item.portable = extension is None
        item.lane = lane_in(extension) if self._broker.options.priority_of(queue) is None else 0
        return item

    def send(self, message: Message, queue: str, item: Item) -> Message:
        with (
            self._ledger.sending(message, queue) if self._ledger else contextlib.nullcontext(message) as ready
        ):
            if ready is not message:
                extension = self._broker.options.format_for(queue).decode(item.body, queue).extension
                item = self._broker.pack(queue, ready, extension)
            self._broker.store.put(queue, item)
        return ready

    def send_many(self, packed: Sequence[tuple[Message, str, Item]], on_sent: Callable[[int], None]) -> None:
        """``on_sent`` gets the index of each message that is stored, also when an error then follows."""
        if self._ledger is None:
            self._broker.store.put_many([(queue, item) for _, queue, item in packed], on_sent)
            return
        for index, each in enumerate(packed):
            self.send(*each)
            on_sent(index)
