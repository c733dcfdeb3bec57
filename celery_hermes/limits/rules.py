"""The limits that a task can declare."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from string import Formatter
from typing import Any, Literal

from celery.utils.time import rate as per_second

from kombu_hermes.errors import ConfigurationError

#: A format string over the call's arguments, or a function of them.
Key = str | Callable[..., object] | None


@dataclass(frozen=True)
class Concurrency:
    """At most ``limit`` tasks run at once for each key. Tasks that give one ``name`` share the limit."""

    limit: int
    _: KW_ONLY
    key: Key = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self.key, self.name)
        if type(self.limit) is not int or self.limit < 1:
            raise ConfigurationError(f"Concurrency needs a whole number, 1 or more: {self.limit!r}")


@dataclass(frozen=True)
class Rate:
    """Starts are spaced evenly for each key, by a rate such as ``"10/s"``, ``"30/m"`` or ``"100/h"``."""

    rate: str | float
    _: KW_ONLY
    key: Key = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self.key, self.name)
        try:
            is_valid = 0 < self.interval < math.inf
        except (ArithmeticError, LookupError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise ConfigurationError(
                f"Rate needs a rate above 0, such as '10/s', '30/m' or '5/h': {self.rate!r}"
            )

    @property
    def interval(self) -> float:
        return float(1 / per_second(self.rate))


@dataclass(frozen=True, kw_only=True)
class Unique:
    """A second call with the same key queues nothing, and its sender gets the first call's id.

    The key is free again when the task ends, or with ``until="start"``, when it starts.
    """

    key: Key = None
    until: Literal["start", "end"] = "end"

    def __post_init__(self) -> None:
        _check(self.key, None)
        if self.until not in ("start", "end"):
            raise ConfigurationError(f"Unique's until is 'start' or 'end', not {self.until!r}")


Limit = Concurrency | Rate | Unique


def limits_of(task: Any) -> list[Limit]:
    """Empty too for a task whose ``limits`` attribute is the app's own affair."""
    given = getattr(task, "limits", None)
    return [
        each for each in (given if isinstance(given, (list, tuple)) else [given]) if isinstance(each, Limit)
    ]


def _check(key: object, name: object) -> None:
    if not (name is None or (isinstance(name, str) and name)):
        raise ConfigurationError(f"A limit's name must be text: {name!r}")
    if isinstance(key, str):
        try:
            list(Formatter().parse(key))
        except ValueError as error:
            raise ConfigurationError(f"The key {key!r} is not a format string: {error}") from None
    elif not (key is None or callable(key)):
        raise ConfigurationError(f"A limit's key is a format string or a function: {key!r}")
