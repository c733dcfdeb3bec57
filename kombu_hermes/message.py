"""The message that handlers receive and emitters send."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import InitVar, dataclass, field
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Generic

from kombu_hermes.errors import SerializeError

if TYPE_CHECKING:  # The default lets a plain ``Message`` pass a strict check, and needs Python 3.13 to run.
    from typing_extensions import TypeVar

    Payload = TypeVar("Payload", default=Any, covariant=True)
else:
    from typing import TypeVar

    Payload = TypeVar("Payload", covariant=True)

_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


class Context(Mapping[str, Any]):
    """Laravel's Context, read-only. Its hidden entries are not among the keys, and are only passed on."""

    def __init__(
        self, values: Mapping[str, Any], serialized: dict[str, dict[str, str]] | None = None
    ) -> None:
        self._values = dict(values)
        #: The entries as PHP wrote them, since plain data cannot say which class a value had.
        self.serialized = serialized

    @property
    def is_blank(self) -> bool:
        """Whether it has no entry at all, not even a hidden one."""
        return not (self._values or self.serialized)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Context({self._values!r})"


NO_CONTEXT = Context({})


@dataclass(frozen=True, init=False)
class Message(Generic[Payload]):
    """An immutable Hermes message.

    Times are Unix seconds. A ``datetime`` is converted, and a naive one is taken as UTC. Unless they are
    given, the id is a new UUID and ``created`` is now. ``context`` is a read-only mapping of Laravel's
    Context, and is empty elsewhere.
    """

    type: str
    payload: Payload = field(repr=False, hash=False)  # Kept out of logs and tracebacks.
    id: str
    created: float
    execute_at: float | None
    retries: int
    if TYPE_CHECKING:
        context: Context
    else:  # ``replace`` keeps it, but ``asdict`` still gives the envelope's six fields and no hidden entry.
        context: InitVar[Context] = NO_CONTEXT

    def __init__(
        self,
        type: str,
        payload: Any = None,
        id: str | None = None,
        created: float | datetime | None = None,
        execute_at: float | datetime | None = None,
        retries: int = 0,
        context: Mapping[str, Any] = NO_CONTEXT,
    ) -> None:
        self.__dict__.update(
            type=type,
            payload=payload,
            id=new_id() if id is None or id == "" else id,
            created=time.time() if created is None else unix_seconds(created),
            execute_at=None if execute_at is None else unix_seconds(execute_at),
            retries=retries,
            context=context if context is NO_CONTEXT or isinstance(context, Context) else Context(context),
        )


#: The message whose handler or task is running, from which what it sends inherits.
handled_message: ContextVar[Message | None] = ContextVar("handled_message", default=None)


def new_id() -> str:
    """What ``str(uuid.uuid4())`` gives, in a third of its time."""
    x = os.urandom(16).hex()
    return f"{x[:8]}-{x[8:12]}-4{x[13:16]}-{_VARIANT[x[16]]}{x[17:20]}-{x[20:]}"


def unix_seconds(moment: float | datetime) -> float:
    """Convert a time. A naive datetime is UTC, as in Celery."""
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
    if not isinstance(moment, (int, float)) or not math.isfinite(moment):
        raise SerializeError(f"A time must be a datetime or finite Unix seconds, not {moment!r}")
    return float(moment)
