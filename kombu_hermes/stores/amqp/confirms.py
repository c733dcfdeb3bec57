"""A channel on which a publish returns only once RabbitMQ has taken charge of the message."""

import enum
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import amqp

from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.amqp.topology import Route


class QueueFull(StoreUnavailable):
    """RabbitMQ answered a publish with a nack. The connection is sound."""


class Outcome(enum.Enum):
    """RabbitMQ's answer to one publish."""

    TAKEN = enum.auto()
    REFUSED = enum.auto()
    UNROUTED = enum.auto()


@dataclass(slots=True)
class Publish:
    """A message on its way to RabbitMQ."""

    message: amqp.Message
    route: Route
    #: Makes the exchange and the queue of the route, should they prove to be missing.
    declare: Callable[[], object] = lambda: None
    outcome: Outcome | None = None


class ConfirmedChannel(amqp.Channel):  # type: ignore[misc]
    """Confirms are matched by number. py-amqp takes the next one, which after a timeout is the wrong one."""

    def __init__(self, connection: amqp.Connection) -> None:
        super().__init__(connection)
        self.auto_decode = False
        self._sent = 0
        self._waiting: dict[int, Publish] = {}
        #: A return has no number and comes before its confirm, so it is known by its route and body.
        self._returned: Counter[tuple[str, str, bytes]] = Counter()
        self.events["basic_ack"].add(lambda *which: self._on_confirm(Outcome.TAKEN, *which))
        self.events["basic_nack"].add(lambda *which: self._on_confirm(Outcome.REFUSED, *which))
        self.events["basic_return"].add(self._on_return)
        self.open()

    def open(self) -> None:
        """py-amqp also calls this after a channel error, when the numbers start again."""
        super().open()
        self._on_confirm(Outcome.REFUSED, self._sent, multiple=True)
        self._sent = 0
        self.confirm_select()

    def publish(self, publishes: Sequence[Publish], timeout: float) -> None:
        """Send all, and then wait until each has its outcome. After an error, only some may have one."""
        numbers = []
        try:
            for each in publishes:
                each.outcome = None
                # Through the class, as the option confirm_publish replaces the instance's method.
                amqp.Channel.basic_publish(self, each.message, *each.route, timeout=timeout)
                self._sent += 1
                self._waiting[self._sent] = each
                numbers.append(self._sent)
            for each in publishes:
                while each.outcome is None:
                    self.connection.drain_events(timeout=timeout)
        except TimeoutError as error:
            raise StoreUnavailable(
                f"RabbitMQ did not confirm a message in {timeout:g} s, and may yet store it. "
                "Look for a memory or disk alarm"
            ) from error
        finally:
            for number in numbers:
                self._waiting.pop(number, None)
            if not self._waiting:
                self._returned.clear()

    def _on_confirm(self, outcome: Outcome, confirmed: int, multiple: bool) -> None:
        earlier = itertools.takewhile(lambda number: number < confirmed, self._waiting) if multiple else ()
        for number in [*earlier, confirmed]:
            if publish := self._waiting.pop(number, None):
                publish.outcome = Outcome.UNROUTED if self._was_returned(publish) else outcome

    def _was_returned(self, publish: Publish) -> bool:
        if not self._returned:
            return False
        mark = publish.route.exchange, publish.route.key, bytes(publish.message.body)
        if not self._returned[mark]:
            return False
        self._returned[mark] -= 1
        return True

    def _on_return(self, error: Any, exchange: str, key: str, message: amqp.Message) -> None:
        self._returned[exchange, key, bytes(message.body or b"")] += 1
