"""A channel on which a publish returns only once RabbitMQ has taken charge of the message."""

import enum
from typing import Any

import amqp

from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.amqp.topology import Route


class QueueFull(StoreUnavailable):
    """RabbitMQ answered a publish with a nack. The connection is sound."""


class _Confirm(enum.Enum):
    """RabbitMQ's answer to one publish."""

    TAKEN = enum.auto()
    REFUSED = enum.auto()


class ConfirmedChannel(amqp.Channel):  # type: ignore[misc]
    """Confirms are matched by number. py-amqp takes the next one, which after a timeout is the wrong one."""

    def __init__(self, connection: amqp.Connection) -> None:
        super().__init__(connection)
        self._sent = self._returns = 0
        self._waiting: dict[int, _Confirm | None] = {}
        self.events["basic_ack"].add(lambda *which: self._on_confirm(_Confirm.TAKEN, *which))
        self.events["basic_nack"].add(lambda *which: self._on_confirm(_Confirm.REFUSED, *which))
        self.events["basic_return"].add(self._on_return)
        self.open()

    def open(self) -> None:
        """py-amqp also calls this after a channel error, when the numbers start again."""
        super().open()
        self._on_confirm(_Confirm.REFUSED, self._sent, multiple=True)
        self._sent = 0
        self.confirm_select()

    def publish(self, message: amqp.Message, route: Route, timeout: float) -> bool:
        """False if the route is mandatory and leads to no queue."""
        returns = self._returns
        # Through the class, as the option confirm_publish replaces the instance's method.
        amqp.Channel.basic_publish(self, message, route.exchange, route.key, route.mandatory, timeout=timeout)
        self._sent = number = self._sent + 1
        self._waiting[number] = None
        try:
            while (outcome := self._waiting[number]) is None:
                self.connection.drain_events(timeout=timeout)
        except TimeoutError as error:
            raise StoreUnavailable(
                f"RabbitMQ did not confirm a message in {timeout:g} s, and may yet store it. "
                "Look for a memory or disk alarm"
            ) from error
        finally:
            del self._waiting[number]
        if outcome is _Confirm.REFUSED:
            raise QueueFull(f"RabbitMQ refused a message for {route.key or route.exchange!r}. Is it full?")
        return self._returns == returns

    def _on_confirm(self, outcome: _Confirm, confirmed: int, multiple: bool) -> None:
        for number, known in self._waiting.items():
            if known is None and (number == confirmed or (multiple and number < confirmed)):
                self._waiting[number] = outcome

    def _on_return(self, *details: Any) -> None:
        self._returns += 1
