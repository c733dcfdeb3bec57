"""What every envelope format offers."""

import time
from dataclasses import dataclass
from typing import Any, Protocol

from kombu_hermes.message import Message

#: The value of an envelope's top-level ``"kombu"`` key: what kombu and Celery need beyond the message.
Extension = dict[str, Any]
EXTENSION_VERSION = 1


@dataclass(frozen=True)
class JobPolicy:
    """Rules that a producer wrote into the job. Each one that is set overrides the handler's."""

    max_retries: float | None = None  # math.inf: no limit.
    backoff: tuple[float, ...] = ()  # Seconds before each retry; the last one repeats.
    retry_until: float | None = None  # While set, it replaces max_retries.
    timeout: float | None = None

    def refusal(self, retries: int) -> str | None:
        """Why a job with so many retries may not start now, if so."""
        if self.retry_until is not None:
            return "The job's retryUntil has passed" if time.time() > self.retry_until else None
        if self.max_retries is not None and retries > self.max_retries:
            return "The job has been attempted more often than its maxTries"
        return None


@dataclass(slots=True)
class Envelope:
    """A decoded body."""

    message: Message
    extension: Extension | None = None
    policy: JobPolicy | None = None
    #: Why Python must not run this message, although it is readable. It is forwarded, or fails.
    unsupported: str | None = None


class Outline(Protocol):
    """The fields of a message by which it is searched for and counted."""

    @property
    def id(self) -> str: ...

    @property
    def type(self) -> str: ...

    @property
    def payload(self) -> Any: ...

    @property
    def created(self) -> float: ...

    @property
    def execute_at(self) -> float | None: ...


class Format(Protocol):
    """Both directions raise SerializeError, whose text never holds any of the payload."""

    def decode(self, body: bytes, queue: str) -> Envelope:
        """Read a body that was found in ``queue``."""

    def skim(self, body: bytes) -> Outline | None:
        """What ``decode`` would read, but faster. None if it takes ``decode`` to tell."""
        return None

    def encode(self, message: Message, queue: str, extension: Extension | None = None) -> bytes:
        """Write a body for ``queue``, refusing whatever its other readers would choke on."""

    def revise(self, body: bytes, message: Message, queue: str, extension: Extension) -> bytes:
        """Copy ``body`` with the retries and due time of ``message``, keeping what only PHP reads."""
        return self.encode(message, queue, extension)
