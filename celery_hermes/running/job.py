"""One delivery of a message, as the code that runs it sees it."""

import contextlib
import dataclasses
import marshal
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.message import Message
from kombu_hermes.stores.values import Copy

#: Inside the "kombu" key: the handlers that have yet to succeed.
HANDLERS_KEY = "handlers"


@dataclass
class Job:
    """What the pool gets in place of arguments, which cannot hold every payload."""

    queue: str
    raw: bytes = field(repr=False)
    message: Message
    priority: int | None
    lane: int
    policy: JobPolicy
    #: None when the message is for every handler of its type.
    handler_names: list[str] | None
    #: The call is pickled or compressed, so the payload is what Celery makes of its arguments.
    is_opaque: bool
    #: Where to note each finished handler, if a time limit may kill the process before the last.
    progress_path: str | None = None
    #: False if the payload has to be decoded from ``raw`` again.
    has_payload: bool = True

    def __getstate__(self) -> dict[str, Any]:
        """pickle cannot nest as deep as a payload may, but marshal can."""
        packed = None
        with contextlib.suppress(ValueError):  # A custom serializer has made objects of its own.
            packed = marshal.dumps(self.message.payload)
        return vars(self) | {"message": dataclasses.replace(self.message, payload=None), "packed": packed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        packed = state.pop("packed")
        vars(self).update(state, has_payload=packed is not None)
        if packed is not None:
            self.message = dataclasses.replace(self.message, payload=marshal.loads(packed))


class RunLimits(Protocol):
    """What a task's limits need done around its run."""

    def start(self, app: Any) -> bool: ...

    def finish(self, app: Any) -> None: ...


@dataclass
class Run:
    """One run of a task in the pool. The task's wrapper notes here what Celery's result does not say."""

    #: None for a plain task that no hook or ledger watches.
    job: Job | None
    #: The priority of the shared queue that the message came from.
    queue_priority: int | None = None
    limits: RunLimits | None = None
    #: What the task's own code raised.
    error: Exception | None = None
    #: What is to take the message's place.
    copies: tuple[Copy, ...] | None = None


current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)
