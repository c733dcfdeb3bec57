"""Where the types go that this app leaves to PHP."""

from collections.abc import Mapping
from typing import Any

from celery_hermes.extension import Hermes
from celery_hermes.handler_task import is_shadow
from kombu_hermes.errors import ConfigurationError
from kombu_hermes.formats.base import Envelope
from kombu_hermes.options import Options


def is_left_to_php(tasks: Mapping[str, Any], envelope: Envelope) -> bool:
    task = tasks.get(envelope.message.type)
    return task is None or bool(envelope.unsupported) or is_shadow(task)


def target_of(hermes: Hermes | None, options: Options, queue: str) -> str | None:
    """None when a message from this queue goes to failed instead."""
    priority = options.priority_of(queue)
    # Remote control can add a consumer of a target after the check at the start, and messages would circle.
    if hermes is None or priority is None or queue in _targets(hermes):
        return None
    return hermes.forward_to.get(priority) if isinstance(hermes.forward_to, dict) else hermes.forward_to


def check_forwarding(hermes: Hermes, options: Options) -> None:
    for type in filter(hermes.shadows, hermes.handlers.types()):
        if not hermes.forward_to:
            raise ConfigurationError(f"The handler of {type!r} is a shadow, so PHP needs it: set forward_to")
    for priority in hermes.forward_to if isinstance(hermes.forward_to, dict) else ():
        if priority not in options.priorities:
            raise ConfigurationError(f"forward_to has the priority {priority}, which is not in 'priorities'")
    for queue in _targets(hermes):
        options.check_php_queue(queue, "forward_to")
        if queue in hermes.app.amqp.queues.consume_from:
            raise ConfigurationError(
                f"forward_to names {queue!r}, which this worker consumes, so messages would circle. "
                "Give PHP's workers a queue of their own, and leave it out of 'priorities' and -Q"
            )


def _targets(hermes: Hermes) -> list[str]:
    if isinstance(hermes.forward_to, dict):
        return list(hermes.forward_to.values())
    return [hermes.forward_to] if hermes.forward_to else []
