"""Tells the errors that waiting cannot mend from those of an outage."""

import amqp

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.tls import is_tls_refusal

_REFUSALS = (
    amqp.ChannelError,
    amqp.NotAllowed,
    amqp.InvalidPath,
    amqp.AMQPNotImplementedError,
    FileNotFoundError,
    PermissionError,
)
_NO_MECHANISM = "auth mechanism"


def as_refusal(error: BaseException, host: str) -> StoreError | None:
    """None if trying again may help."""
    if isinstance(error, amqp.ConnectionError) and _NO_MECHANISM in str(error):
        return StoreError(f"Cannot log in to RabbitMQ at {host}. Change login_method: {error}")
    if isinstance(error, amqp.NotAllowed) and "connection limit" in str(error):
        return None
    if is_tls_refusal(error) or isinstance(error, _REFUSALS):
        return StoreError(f"Cannot use RabbitMQ at {host}: {error}")
    return None


def refuses_transient_queue(error: amqp.InternalError) -> bool:
    """RabbitMQ 4.3 closes the connection that declares a queue which is neither durable nor exclusive."""
    return "transient_nonexcl_queues" in str(error)


def transient_queue_error(queue: str, remedy: str) -> StoreError:
    return StoreError(
        f"RabbitMQ refused to declare {queue!r}, as it does not permit queues that are not durable. "
        f"{remedy}, or put deprecated_features.permit.transient_nonexcl_queues = true in rabbitmq.conf"
    )
