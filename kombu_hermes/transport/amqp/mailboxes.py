"""A worker's queue for remote control on RabbitMQ. As elsewhere, it belongs to one connection."""

import uuid
from typing import Any

import amqp

#: How long the queue that counts namesakes outlasts the last of them.
_ROLL_ARGUMENTS = {"x-expires": 10_000, "x-queue-type": "classic"}


def declare(channel: amqp.Channel, queue: str, arguments: dict[str, Any] | None) -> str:
    """Returns RabbitMQ's name for the new mailbox."""
    name = _marked(queue, uuid.uuid4().hex[:12])
    channel.queue_declare(name, exclusive=True, auto_delete=True, arguments=arguments)
    return name


def join_namesakes(channel: amqp.Channel, queue: str) -> int:
    """How many workers have this name already. AMQP cannot list queues, so all consume one empty queue."""
    name = _marked(queue, "all")
    declared = channel.queue_declare(name, durable=True, auto_delete=False, arguments=dict(_ROLL_ARGUMENTS))
    channel.basic_consume(name, no_ack=True, callback=lambda message: None)
    return int(declared.consumer_count)


def _marked(queue: str, mark: str) -> str:
    """The name keeps both of its ends, since an account's rights may be given by either."""
    node, *rest = queue.rsplit(".", 2)
    return ".".join([f"{node}#{mark}", *rest])
