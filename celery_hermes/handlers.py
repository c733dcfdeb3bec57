"""Which functions handle which type, and when each is tried again."""

import dataclasses
import inspect
import itertools
import math
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from celery_hermes.event_loops import awaited
from kombu_hermes.errors import ConfigurationError, import_extra
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.message import Message
from kombu_hermes.options import seconds

RetryDelay = float | timedelta | Callable[[int], float | timedelta]

#: Celery's own retries and acks would work against the handler's.
_RESERVED_OPTIONS = frozenset(
    {"name", "bind", "autoretry_for", "retry_on_worker_lost", "pydantic"}
    | {"default_retry_delay", "retry_backoff", "retry_kwargs"}
    | {
        "acks_late",
        "acks_on_failure",
        "acks_on_timeout",
        "acks_on_failure_or_timeout",
        "reject_on_worker_lost",
    }
)


def hermes_backoff(retries: int) -> float:
    return retries**4 + 15 + random.randint(1, 30) * (retries + 1)


@dataclass(frozen=True)
class Handler:
    """One function that handles a type, with its rules for retries."""

    #: A retry names the handler that it is for.
    name: str
    function: Callable[[Message], Any]
    max_retries: float
    can_retry: Callable[[Message, Exception], object] | None
    retry_delay: RetryDelay
    task_options: Mapping[str, Any]
    #: Gives the payload as a model, or raises PayloadError.
    validate: Callable[[Any], Any] | None
    is_shadow: bool

    def typed(self, message: Message) -> Message:
        return (
            dataclasses.replace(message, payload=self.validate(message.payload)) if self.validate else message
        )

    def delay_before_retry(self, message: Message, error: Exception, policy: JobPolicy) -> float | None:
        """Seconds, or None if the message has failed for good."""
        retries = max(message.retries, 0)
        if policy.retry_until is not None:
            has_chance = time.time() < policy.retry_until
        else:
            has_chance = retries < (self.max_retries if policy.max_retries is None else policy.max_retries)
        if (
            self.is_shadow
            or not has_chance
            or (self.can_retry and not awaited(self.can_retry(self.typed(message), error)))
        ):
            return None
        if policy.backoff:
            return policy.backoff[min(retries, len(policy.backoff) - 1)]
        return _delay(self.retry_delay(retries) if callable(self.retry_delay) else self.retry_delay)


class Handlers:
    """One app's handlers, by type."""

    def __init__(self) -> None:
        self._by_type: dict[str, list[Handler]] = {}

    def types(self) -> list[str]:
        return sorted(self._by_type)

    def of(self, type: str) -> list[Handler]:
        """In the order of registration."""
        return self._by_type.get(type, [])

    def are_shadows(self, type: str) -> bool:
        return any(each.is_shadow for each in self.of(type))

    def has_shadows(self) -> bool:
        return any(map(self.are_shadows, self._by_type))

    def task_options(self, type: str) -> dict[str, Any]:
        return {name: value for each in self.of(type) for name, value in each.task_options.items()}

    def add(
        self,
        type: str,
        function: Callable[[Message], Any],
        max_retries: int | None,
        can_retry: Callable[[Message, Exception], object] | None,
        retry_delay: RetryDelay | None,
        task_options: Mapping[str, Any],
        model: Any = None,
        is_shadow: bool = False,
    ) -> None:
        _check(function, max_retries, retry_delay, task_options)
        if self.of(type) and self.are_shadows(type) != is_shadow:
            raise ConfigurationError(
                f"Either PHP gets {type!r} or not, so all of its handlers are shadows or none"
            )
        if can_retry is not None and (not callable(can_retry) or inspect.isclass(can_retry)):
            raise ConfigurationError(f"can_retry must be a function of (message, error): {can_retry!r}")
        for name, value in self.task_options(type).items():
            if task_options.get(name, value) != value:
                raise ConfigurationError(f"The handlers of {type!r} are one task, but disagree on {name}")
        handler = Handler(
            self._free_name(type, function),
            function,
            math.inf if max_retries is None else max_retries,
            can_retry,
            hermes_backoff if retry_delay is None else retry_delay,
            task_options,
            None if model is None else _validator(model),
            is_shadow,
        )
        self._by_type[type] = [*self.of(type), handler]

    def remove(self, type: str, function: Callable[[Message], Any] | None) -> None:
        self._by_type[type] = [each for each in self.of(type) if function not in (None, each.function)]
        if not self._by_type[type]:
            del self._by_type[type]

    def _free_name(self, type: str, function: Callable[[Message], Any]) -> str:
        named = function if hasattr(function, "__qualname__") else function.__class__
        first = f"{named.__module__}.{named.__qualname__}"
        names = itertools.chain([first], (f"{first}#{number}" for number in itertools.count(2)))
        return next(name for name in names if all(each.name != name for each in self.of(type)))


def _validator(model: Any) -> Callable[[Any], Any]:
    import_extra("pydantic", "pydantic")
    from celery_hermes.payloads.model import PayloadModel

    return PayloadModel(model).validate


def _check(
    function: object, max_retries: object, retry_delay: RetryDelay | None, task_options: Mapping[str, Any]
) -> None:
    deferred = (inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if not callable(function) or any(test(function) for test in deferred):
        raise ConfigurationError("A handler must be a function, plain or async. A generator would never run")
    if max_retries is not None and not (isinstance(max_retries, int) and max_retries >= 0):
        raise ConfigurationError(f"max_retries must be a whole number, or None for no limit: {max_retries!r}")
    if retry_delay is not None and not callable(retry_delay):
        _delay(retry_delay)
    if reserved := _RESERVED_OPTIONS.intersection(task_options):
        raise ConfigurationError(
            f"A handler cannot take {min(reserved)}: it gets the message alone, acks late, and retries by "
            "max_retries, can_retry and retry_delay"
        )


def _delay(value: float | timedelta) -> float:
    try:
        return seconds(value.total_seconds() if isinstance(value, timedelta) else value)
    except (TypeError, ValueError):
        raise ConfigurationError(f"retry_delay must give seconds, 0 or more: {value!r}") from None
