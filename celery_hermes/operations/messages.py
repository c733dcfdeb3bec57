"""Stored messages as an operator sees them."""

import hashlib
import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from celery_hermes.operations.deployment import Deployment
from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.base import Extension, Outline
from kombu_hermes.message import Message
from kombu_hermes.stores.values import State, Stored
from kombu_hermes.transport.routing import revokes

#: How much of a queue is read before asking how long it is.
_UNCHECKED = 10_000
#: A reason starts with the exception's class. Where a type has several handlers, the handler comes first.
_ERROR_CLASS = re.compile(r"(?:[^\s:]*\.[^\s:]*: (?=\w+(?:[:;] |$)))?([\w.\\]{1,200})(?:[:;] |$| in /)", re.M)
_NO_HANDLER = "No handler or task is registered"


class SkimmedMessage:
    """A stored message, read only as far as a search or a count needs."""

    __slots__ = ("created", "extension", "message", "php_only", "stored", "unreadable")

    def __init__(self, broker: Broker, stored: Stored) -> None:
        self.stored = stored
        self.unreadable: str | None = None
        self.php_only: str | None = None
        self.extension: Extension | None = None
        self.message: Outline | None = broker.skim(stored)
        if self.message is None:
            self._decode(broker)
        else:
            self.created: float | None = self.message.created

    def _decode(self, broker: Broker) -> None:
        stored, began = self.stored, time.time()
        self.message, self.created = None, stored.due
        try:
            envelope = broker.unpack(stored)
        except SerializeError as error:
            self.unreadable = str(error)
        else:
            self.message, self.php_only = envelope.message, envelope.unsupported
            self.extension = envelope.extension
            # A format that stores no time, as Laravel's before 12, dates a message when it is decoded.
            self.created = None if began <= self.message.created <= time.time() else self.message.created

    @property
    def due(self) -> float | None:
        """When the message was put off until, if it was."""
        if self.stored.state is State.DELAYED and self.stored.due is not None:
            return self.stored.due
        return self.message.execute_at if self.message else None

    @property
    def error(self) -> str | None:
        """The class of the exception that it failed with, if that is known."""
        reason = self.stored.failure.reason[:1000] if self.stored.failure else ""
        if match := _ERROR_CLASS.match(reason):
            return match[1]
        if reason.startswith(_NO_HANDLER):
            return "NotRegistered"
        return SerializeError.__name__ if reason and (self.unreadable or self.php_only) else None

    @property
    def group(self) -> str:
        """A short name for its type and its error together."""
        return _digest(ascii((self.message and self.message.type, self.error)).encode())[:12]

    def is_overdue(self, now: float) -> bool:
        """Whether it was put off until a time now past, and still waits."""
        due = self.due
        return due is not None and due < now and self.stored.state in (State.READY, State.DELAYED)


class InspectedMessage(SkimmedMessage):
    """A stored message, decoded if it can be."""

    __slots__ = ()
    message: Message | None

    def __init__(self, broker: Broker, stored: Stored) -> None:
        self.stored, self.unreadable, self.php_only, self.extension = stored, None, None, None
        self._decode(broker)

    def is_revoked(self, deployment: Deployment) -> bool:
        """Whether the store will have a worker drop it."""
        message = self.message
        if message is None or message.execute_at is None or self.stored.state is State.FAILED:
            return False
        return message.id in deployment.revoked_ids and revokes.is_revoked(deployment.broker.records, message)

    def summary(self, deployment: Deployment) -> dict[str, Any]:
        broker, message, stored = deployment.broker, self.message, self.stored
        return {
            "id": message and message.id,
            "type": message and message.type,
            "queue": stored.queue,
            "state": stored.state.value,
            "priority": priority_of(broker, stored),
            "created": self.created,
            "due": self.due,
            "retries": message and message.retries,
            "reason": stored.failure and stored.failure.reason,
            "unreadable": self.unreadable,
            "php_only": self.php_only,
            "revoked": self.is_revoked(deployment),
        }

    def details(self, deployment: Deployment) -> dict[str, Any]:
        failure = self.stored.failure
        return self.summary(deployment) | {
            "payload": self.message and self.message.payload,
            "context": self.context,
            "failed_at": failure and failure.failed_at,
            "traceback": failure and failure.traceback,
            "body": self.raw_body,
            "kombu": self.extension,
        }

    @property
    def context(self) -> dict[str, Any]:
        """Laravel's Context. It is empty elsewhere."""
        return dict(getattr(self.message, "context", {}))

    @property
    def raw_body(self) -> str | None:
        """What there is to see of a message that cannot be decoded."""
        if self.message or self.stored.problem:
            return None
        return self.stored.body.decode(errors="backslashreplace")


def key_of(stored: Stored) -> str:
    """A name for this very message. Ids repeat, and a body that cannot be read has none."""
    return _digest(ascii((stored.queue, stored.problem and stored.due)).encode(), stored.body)[:24]


def _digest(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def priority_of(broker: Broker, stored: Stored) -> int:
    shared = broker.options.priority_of(stored.queue)
    return stored.lane if shared is None else shared


def scan(
    broker: Broker, queues: Iterable[str], states: Sequence[State], warn: Callable[[str], None]
) -> Iterator[Stored]:
    """Stream the messages of these queues. It ends even if they arrive faster than it reads."""
    has_both = State.READY in states and State.DELAYED in states
    for queue, state in itertools.product(queues, states):
        if (state is State.BLOCKED and broker.store.lines is None) or (state is State.DELAYED and has_both):
            continue
        if state is State.READY and has_both:
            messages, counted = broker.browser.scan_waiting(queue), [State.DELAYED, State.READY]
        else:
            messages, counted = broker.browser.scan(queue, state), [state]
        read = 0
        for read, stored in enumerate(messages, 1):
            yield stored
            if read == _UNCHECKED:
                break
        if read == _UNCHECKED:
            yield from itertools.islice(messages, 2 * count(broker, [queue], counted) + _UNCHECKED)
            if next(messages, None) is not None:
                warn(f"{queue!r} grows faster than it can be read, so some of its messages were not seen.")


def count(broker: Broker, queues: Iterable[str], states: Iterable[State]) -> int:
    counts = map(broker.store.counts, queues)
    return sum(getattr(each, state.value) for each, state in itertools.product(counts, states))
