"""Producers that need no Celery app."""

import contextlib
import copy
import dataclasses
import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError, import_extra
from kombu_hermes.formats.base import Extension
from kombu_hermes.message import Message
from kombu_hermes.options import DEFAULT_PRIORITY, Options
from kombu_hermes.stores.values import Item

logger = logging.getLogger("kombu_hermes")

#: While this is set, as in a shadow handler, each message goes to it and is not sent.
withhold: ContextVar[Callable[[Message], None] | None] = ContextVar("withhold", default=None)


class Sender(ABC):
    """``emit`` for whatever can ``send``."""

    @abstractmethod
    def send(self, message: Message, priority: int = DEFAULT_PRIORITY) -> Message:
        """Send a message to the shared queue of this priority, and return it."""

    def send_many(self, messages: Sequence[tuple[Message, int]], on_sent: Callable[[int], None]) -> None:
        """Send each with its priority. ``on_sent`` gets the index of each one sent, also before an error."""
        for index, (message, priority) in enumerate(messages):
            self.send(message, priority)
            on_sent(index)

    def emit(
        self,
        type: str,
        payload: Any = None,
        *,
        priority: int = DEFAULT_PRIORITY,
        countdown: float | timedelta | None = None,
        eta: float | datetime | None = None,
    ) -> Message:
        """Send a new message: now, in ``countdown`` seconds, or at ``eta``."""
        now = time.time()
        if countdown is not None:
            if eta is not None:
                raise SerializeError("Give either countdown or eta, not both")
            eta = now + (countdown.total_seconds() if isinstance(countdown, timedelta) else countdown)
        return self.send(Message(type, payload, created=now, execute_at=eta), priority)


class Emitter(Sender):
    """A producer with no Celery app, which writes what PHP would.

    It is a context manager, and is safe to share between threads and across a fork.
    """

    def __init__(self, url: str, **transport_options: Any) -> None:
        self._broker = Broker(url, transport_options)

    def send(self, message: Message, priority: int = DEFAULT_PRIORITY) -> Message:
        return send_message(self._broker, message, priority)

    def send_many(self, messages: Sequence[tuple[Message, int]], on_sent: Callable[[int], None]) -> None:
        if withhold.get() or is_replaced(self.send, Emitter.send):
            super().send_many(messages, on_sent)
        else:
            send_messages(self._broker, dict(enumerate(messages)), on_sent)

    def send_shutdown(self, where: bool | str | os.PathLike[str] = True) -> None:
        """Stop the PHP and Python workers that are running now and watch this file or key."""
        self._broker.shutdown_signal(where).send()

    def close(self) -> None:
        """Close the connection to the store."""
        self._broker.close()

    def __enter__(self) -> "Emitter":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class BufferedEmitter(Sender):
    """Holds messages for an ``Emitter`` or a ``Hermes`` until ``flush``.

    As a context manager, it flushes on success and discards on error.
    """

    def __init__(self, emitter: Sender) -> None:
        self._emitter = emitter
        self._buffer: list[tuple[Message, int]] = []

    def send(self, message: Message, priority: int = DEFAULT_PRIORITY) -> Message:
        held = message
        # What cannot be copied is kept as it is, and the flush sends or refuses it.
        with contextlib.suppress(TypeError, RecursionError):
            held = copy.deepcopy(message)  # As in PHP, a later change to the payload is not sent.
        self._buffer.append((held, priority))
        return message

    def flush(self) -> None:
        """Send in order. After an error the sent stay sent, and the rest stay buffered."""
        send_many = type(self._emitter).send_many if isinstance(self._emitter, Sender) else Sender.send_many
        while self._buffer:  # An eager handler may emit more.
            held, self._buffer = self._buffer, []
            sent: set[int] = set()
            try:
                send_many(self._emitter, held, sent.add)
            finally:
                self._buffer[:0] = [each for index, each in enumerate(held) if index not in sent]

    def discard(self) -> None:
        """Forget what has not been sent."""
        self._buffer.clear()

    def __enter__(self) -> "BufferedEmitter":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if error_type is None:
            self.flush()
        else:
            self.discard()


def as_data(message: Message, options: Options) -> Message:
    """Turn a payload that is a pydantic model or a dataclass into JSON's types, unless a serializer is to."""
    payload = message.payload
    is_model = hasattr(payload, "__pydantic_serializer__") or hasattr(payload, "__dataclass_fields__")
    if not is_model or options.serializer is not None:
        return message
    to_data = import_extra("pydantic_core", "pydantic").to_jsonable_python
    try:
        return dataclasses.replace(message, payload=to_data(payload, by_alias=True))
    except (TypeError, ValueError) as error:
        raise SerializeError(f"The {type(payload).__name__} holds a value that JSON cannot") from error


def send_message(
    broker: Broker, message: Message, priority: int, extension: Extension | None = None
) -> Message:
    queue, message = broker.options.queue_for_type(message.type, priority), as_data(message, broker.options)
    item = broker.pack(queue, message, extension)
    if record := withhold.get():
        record(message)
    else:
        broker.store.put(queue, item)
        log_event(logger, logging.INFO, "emit", message, priority)
    return message


def send_messages(
    broker: Broker,
    unsent: dict[int, tuple[Message, int]],
    on_sent: Callable[[int], None],
    extension: Extension | None = None,
) -> None:
    """Store the messages together. Each stored one leaves ``unsent``, and ``on_sent`` gets its key."""
    keys = list(unsent)
    entries: list[tuple[str, Item]] = []

    def on_stored(index: int) -> None:
        log_event(logger, logging.INFO, "emit", *unsent.pop(keys[index]))
        on_sent(keys[index])

    try:
        for message, priority in unsent.values():
            queue = broker.options.queue_for_type(message.type, priority)
            entries.append((queue, broker.pack(queue, as_data(message, broker.options), extension)))
    finally:  # What comes before a message that cannot be written still goes, as in a loop of sends.
        if entries:
            broker.store.put_many(entries, on_stored)


def is_replaced(method: object, original: object) -> bool:
    """Whether a subclass or a mock has taken a method's place, so that no shortcut may go round it."""
    return getattr(method, "__func__", None) is not original


def log_event(
    log: logging.Logger, level: int, event: str, message: Message, priority: int | None, detail: str = ""
) -> None:
    """Log a step in a message's life, with its identity as fields and without its payload."""
    if log.isEnabledFor(level):
        fields = {"id": message.id, "type": message.type, "priority": priority, "retries": message.retries}
        log.log(
            level,
            "%s id=%.200r type=%.200r priority=%s retries=%s%s",
            event,
            *fields.values(),
            detail and f" {detail}",
            extra={"hermes_event": event} | {f"hermes_{name}": value for name, value in fields.items()},
        )
