"""One delivery of a message, as the process that runs it sees it."""

import dataclasses
import time
from typing import Any, NamedTuple

from kombu_hermes.broker import Broker
from kombu_hermes.formats.base import EXTENSION_VERSION, JobPolicy
from kombu_hermes.message import Message
from kombu_hermes.options import MAX_PRIVATE_PRIORITY
from kombu_hermes.stores.values import Failure, Item
from kombu_hermes.transport.translate import OPAQUE_CALL, as_payload, shape_of

#: The property that carries a Parcel. Celery would copy a header into the task's retries.
PARCEL = "hermes_parcel"
#: Inside the "kombu" key: the handlers that have yet to succeed.
_HANDLERS = "handlers"


class Parcel(NamedTuple):
    """What the pool gets in place of arguments, which cannot hold every payload."""

    queue: str
    raw: bytes

    def __repr__(self) -> str:
        return f"<{len(self.raw)} bytes from {self.queue!r}>"


def message_of_call(name: str, request: Any) -> Message:
    return Message(
        name, as_payload(request.args or (), request.kwargs or {}), request.id, retries=request.retries
    )


class Job:
    def __init__(self, broker: Broker, name: str, request: Any) -> None:
        self._broker = broker
        self._request = request
        parcel = request.properties.get(PARCEL)
        #: False for a task that RabbitMQ holds in Celery's own format, which the worker cannot move.
        self.is_envelope = parcel is not None
        if parcel is None:
            queue = request.delivery_info["routing_key"]
            parcel = Parcel(queue, broker.pack(queue, message_of_call(name, request)).body)
        self.queue, self._raw = parcel
        self.priority: int | None = request.delivery_info["priority"]
        self._format = broker.options.format_for(self.queue)
        envelope = self._format.decode(self._raw, self.queue)
        self._extension = envelope.extension or {"v": EXTENSION_VERSION}
        self._is_opaque = shape_of(envelope) == OPAQUE_CALL and envelope.message.payload is None
        self.policy = envelope.policy or JobPolicy()
        # Not every format stores an id, and each decoding would invent another.
        self.message = self._with_call(dataclasses.replace(envelope.message, id=request.id))

    @property
    def handler_names(self) -> list[str] | None:
        """None when the message is for every handler of its type."""
        names = self._extension.get(_HANDLERS)
        return [str(name) for name in names] if names and isinstance(names, list) else None

    def fresh_message(self) -> Message:
        """With a payload that no earlier handler has changed."""
        return self._with_call(self._stored_message())

    def store_retry(self, delay: float, names: list[str] | None) -> None:
        changes: dict[str, Any] = {"retries": self.message.retries + 1, "execute_at": time.time() + delay}
        self._broker.store.put(self.queue, self._copy(names, **changes))

    def store_failure(self, failure: Failure, names: list[str] | None) -> None:
        item = self._item(self._raw, self.message) if names == self.handler_names else self._copy(names)
        self._broker.store.put_failed(self.queue, item, failure)

    def put_back(self) -> None:
        self._broker.store.put(self.queue, self._item(self._raw, self.message))

    def _stored_message(self) -> Message:
        payload = self._format.decode(self._raw, self.queue).message.payload
        return dataclasses.replace(self.message, payload=payload)

    def _with_call(self, message: Message) -> Message:
        """A pickled or compressed call has no payload in its envelope."""
        if not self._is_opaque:
            return message
        return dataclasses.replace(message, payload=as_payload(self._request.args, self._request.kwargs))

    def _copy(self, names: list[str] | None, **changes: Any) -> Item:
        message = dataclasses.replace(self._stored_message(), **changes)
        extension = self._extension | ({_HANDLERS: names} if names else {})
        return self._item(self._format.revise(self._raw, message, self.queue, extension), message)

    def _item(self, body: bytes, message: Message) -> Item:
        is_private = self._broker.options.priority_of(self.queue) is None
        lane = max(0, min(int(self.priority or 0), MAX_PRIVATE_PRIORITY)) if is_private else 0
        return Item(body, message.created, message.execute_at, lane, message.type, portable=False)
