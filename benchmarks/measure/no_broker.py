"""A stand-in for a broker that costs nothing: a list in the process's own memory.

kombu's ``memory://`` would not do, since a worker polls it without the event loop.
"""

import collections
import itertools
from typing import Any

from kombu.transport import TRANSPORT_ALIASES, memory

_QUEUE = "celery"
_TAGS = itertools.count(1)

waiting: collections.deque[dict[str, Any]] = collections.deque()


class Channel(memory.Channel):
    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **_: Any) -> None:
        if routing_key == _QUEUE:  # Events have no reader.
            waiting.append(message)

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        super().basic_ack(delivery_tag)
        self.deliver()

    def deliver(self) -> None:
        while waiting and _QUEUE in self._active_queues and self.qos.can_consume():
            message = waiting.popleft()
            message["properties"]["delivery_tag"] = next(_TAGS)
            self.connection._deliver(message, _QUEUE)


class Transport(memory.Transport):
    Channel = Channel
    implements = memory.Transport.implements.extend(asynchronous=True)

    def register_with_event_loop(self, connection: object, loop: Any) -> None:
        loop.call_repeatedly(0.5, lambda: [each.deliver() for each in self.channels])


TRANSPORT_ALIASES["no-broker"] = f"{__name__}:Transport"
