"""Transport options: the ones every store has, and how all of them are parsed."""

import dataclasses
import difflib
import math
import os
import pkgutil
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from kombu_hermes.errors import ConfigurationError, UnknownOptionWarning, UnknownPriority
from kombu_hermes.formats.base import Format
from kombu_hermes.formats.custom import CustomFormat, Serializer
from kombu_hermes.formats.hermes import HermesFormat

T = TypeVar("T")
OptionsT = TypeVar("OptionsT", bound="Options")

DEFAULT_PRIORITY = 100
MAX_PRIVATE_PRIORITY = 9

_PRIVATE_FORMAT = HermesFormat(for_php=False)

# Celery and kombu put these among the transport options for their own use.
_CELERY_OPTIONS = frozenset(
    {"callback", "connect_retries_timeout", "errback", "max_retries", "retry_errors", "timeout"}
    | {"interval_max", "interval_start", "interval_step"}
)


def lane_of(priority: object) -> int:
    """The lane of a private queue that a task's priority stands for."""
    return max(0, min(priority, MAX_PRIVATE_PRIORITY)) if isinstance(priority, int) else 0


def option(default: T, parse: Callable[[Any], T], *, in_url: bool = True) -> T:
    """Declare an option. ``parse`` takes a Python value or a URL's text, and raises ValueError."""
    return dataclasses.field(default_factory=lambda: default, metadata={"parse": parse, "in_url": in_url})


def seconds(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise ValueError("expected seconds, 0 or more")
    return float(value)


def positive_seconds(value: Any) -> float:
    if not seconds(value):
        raise ValueError("expected more than 0 seconds")
    return float(value)


def positive_integer(value: Any) -> int:
    if not str(value).isdecimal() or int(value) < 1:
        raise ValueError("expected a whole number, 1 or more")
    return int(value)


def flag(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("true", "1", "yes", "on")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text")
    return value


def priority_table(value: Any) -> dict[int, str]:
    if isinstance(value, str):
        pairs = [tuple(part.strip() for part in pair.partition(":")[::2]) for pair in value.split(",")]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        raise ValueError("expected a table such as {110: 'high', 100: 'hermes'}")
    for number, queue in pairs:
        if not str(number).removeprefix("-").isdecimal() or not isinstance(queue, str) or not queue:
            raise ValueError(f"expected a whole number and a queue name, not {number!r} and {queue!r}")
    table = {int(number): queue for number, queue in pairs}
    if len(table) < len(pairs):
        raise ValueError("a priority is listed twice")
    return table


def _serializer(value: Any) -> Serializer:
    try:
        found = pkgutil.resolve_name(value) if isinstance(value, str) else value
    except (ImportError, AttributeError) as error:
        raise ValueError(error) from error
    serializer = found() if isinstance(found, type) else found
    if not isinstance(serializer, Serializer):
        raise ValueError("expected the methods serialize(message) and unserialize(body)")
    return serializer


@dataclass(frozen=True)
class Options:
    """Each store subclasses this with its own options and defaults."""

    #: How PHP writes the shared queues, unless ``serializer`` replaces it.
    wire_format: ClassVar[Format] = HermesFormat(for_php=True)
    #: Options that belong to the library underneath, and so get no warning.
    passed_through: ClassVar[frozenset[str]] = frozenset()

    priorities: Mapping[int, str] = option({DEFAULT_PRIORITY: "hermes"}, priority_table)
    visibility_timeout: float = option(300.0, seconds)
    polling_interval: float = option(1.0, positive_seconds)
    max_deliveries: int = option(10, positive_integer)
    keep_failed: float = option(14 * 86400.0, seconds)
    max_message_bytes: int = option(64 * 1024 * 1024, positive_integer)
    serializer: Serializer | None = option(None, _serializer, in_url=False)
    working_directory: str = option("", os.fsdecode)

    @classmethod
    def parse(cls: type[OptionsT], given: Mapping[str, Any], query: Mapping[str, str]) -> OptionsT:
        """Validate transport options and a URL's query. The options win; None means the default."""
        known = {field.name: field.metadata for field in dataclasses.fields(cls)}
        values = {}
        for name, value in {**query, **given}.items():
            if name not in known:
                if name not in _CELERY_OPTIONS and name not in cls.passed_through:
                    nearest = difflib.get_close_matches(str(name), known, n=1, cutoff=0)[0]
                    warning = f"Unknown transport option {name!r} is ignored. Did you mean {nearest!r}?"
                    warnings.warn(warning, UnknownOptionWarning, stacklevel=2)
            elif name in query and not known[name]["in_url"]:
                raise ConfigurationError(f"The option {name!r} cannot come from a URL: use transport options")
            elif value is not None:
                try:
                    values[name] = known[name]["parse"](value)
                except (TypeError, ValueError) as error:
                    raise ConfigurationError(f"Bad value for the option {name!r}: {error}") from error
        return cls(**values)

    def priority_of(self, queue: str) -> int | None:
        """The number of a shared queue, or None for a private one."""
        return self._numbers.get(queue)

    def queue_for(self, priority: int) -> str:
        try:
            return self.priorities[priority]
        except KeyError:
            raise UnknownPriority(f"Unknown priority {priority!r}") from None

    def queue_for_type(self, type: str, priority: int) -> str:
        """Where an emitter sends. Only RabbitRun lets the type decide."""
        return self.queue_for(priority)

    def check_php_queue(self, queue: str, setting: str) -> None:
        """Raise ConfigurationError if PHP could not read a queue of this name."""

    def shared_queues(self) -> list[str]:
        """Highest priority first."""
        return sorted(self._numbers, key=self._numbers.__getitem__, reverse=True)

    def format_for(self, queue: str) -> Format:
        return _PRIVATE_FORMAT if self.priority_of(queue) is None else self._shared_format

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {queue: number for number, queue in sorted(self.priorities.items())}

    @cached_property
    def _shared_format(self) -> Format:
        return self.wire_format if self.serializer is None else CustomFormat(self.serializer)
