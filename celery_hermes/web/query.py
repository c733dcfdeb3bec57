"""The commands' filters, as a URL's query."""

from collections.abc import Collection, Sequence
from typing import Any

from werkzeug.datastructures import MultiDict

from celery_hermes.operations.filters import Filter, Where
from celery_hermes.operations.text import parse_duration
from kombu_hermes.errors import UsageError
from kombu_hermes.stores.values import State

_REPEATED = ("queue", "state", "type", "id", "where", "key")
_DURATIONS = ("older_than", "newer_than", "failed_since")
_FLAGS = ("overdue", "unreadable")
_SINGLE = (*_DURATIONS, *_FLAGS, "reason", "group", "limit")


class PageQuery:
    """The filters of one request. An empty value is no filter, as a form sends its empty fields too."""

    def __init__(self, arguments: "MultiDict[str, str]", others: Collection[str] = ()) -> None:
        given = {name: kept for name, values in arguments.lists() if (kept := list(filter(None, values)))}
        self.values = {name: values for name, values in given.items() if name not in others}
        for name, values in self.values.items():
            # A misspelt filter that was ignored would match everything.
            if name not in _REPEATED and name not in _SINGLE:
                raise UsageError(
                    f"There is no filter {name!r:.50}. There are: {', '.join(_REPEATED + _SINGLE)}."
                )
            if name in _SINGLE and len(values) > 1:
                raise UsageError(f"The filter {name} can be given only once.")
        self.to_filter(list(State))

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(sorted((name, *values) for name, values in self.values.items()))

    def get(self, name: str) -> str | None:
        return self.values[name][0] if name in self.values else None

    def narrowed(self, **values: str) -> "PageQuery":
        return PageQuery(MultiDict(self.values | {name: [value] for name, value in values.items()}))

    def describe(self) -> str:
        """For the log. The value in a condition on the payload may be a secret."""
        pairs = ((name, value) for name, values in self.values.items() for value in values)
        words = [
            f"{name}={value.partition('=')[0] + '=...' if name == 'where' else value}"
            for name, value in pairs
        ]
        return " ".join(words) or "no filter"

    def to_filter(self, allowed: Sequence[State]) -> Filter:
        """``allowed`` are the states that the caller can act on, in the order in which to read them."""
        values, named = self.values, self.values.get("state", [])
        if wrong := set(named) - {state.value for state in allowed}:
            choices = ", ".join(state.value for state in allowed)
            raise UsageError(f"The state must be one of {choices}, not {min(wrong)!r:.50}.")
        keys = values.get("key", ())
        fields: dict[str, Any] = {name: self._duration(name) for name in _DURATIONS}
        fields |= {name: self._flag(name) for name in _FLAGS}
        return Filter(
            queues=values.get("queue", ()),
            states=[state for state in allowed if not named or state.value in named],
            states_given=bool(named or keys),
            types=values.get("type", ()),
            ids=frozenset(values.get("id", ())),
            where=[_condition(each) for each in values.get("where", ())],
            reason=self.get("reason"),
            group=self.get("group"),
            keys=keys,
            limit=whole_number("limit", self.get("limit")) or len(keys) or None,
            **fields,
        )

    def _duration(self, name: str) -> float | None:
        try:
            return None if (text := self.get(name)) is None else parse_duration(text)
        except ValueError as error:
            raise UsageError(f"For {name.replace('_', ' ')}, {error}.") from None

    def _flag(self, name: str) -> bool:
        if self.get(name) not in (None, "1"):
            raise UsageError(f"The filter {name} takes only the value 1.")
        return name in self.values


def whole_number(name: str, text: str | None) -> int | None:
    if text is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 16 and int(text)):
        raise UsageError(f"The {name} must be a whole number, 1 or more.")
    return int(text)


def _condition(text: str) -> Where:
    try:
        return Where.parse(text)
    except UsageError as error:
        raise UsageError(f"For a field of the payload, {error}.") from None
