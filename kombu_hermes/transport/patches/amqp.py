"""What the AMQP transport needs of py-amqp beyond its public interface."""

from collections.abc import Callable
from typing import Any


def take_confirming_publish(channel: Any) -> Callable[..., Any] | None:
    """With ``confirm_publish``, py-amqp sets a ``basic_publish`` on the instance, which hides a subclass's.

    This removes that one and returns it.
    """
    publish: Callable[..., Any] | None = vars(channel).pop("basic_publish", None)
    return publish
