"""A payload as text that is fit for a screen: its secrets hidden, and its length bounded."""

import inspect
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

HIDDEN = "••••••"
_CUT = "…"
_MOST_CHARACTERS = 50_000
_LONGEST_STRING = 5_000
_DEEPEST = 30
_SECRET = re.compile(
    r"passw|passphrase|secret|token|credential|authorization|cookie|signature"
    r"|(api|access|private|signing|encryption).?key|session.?(id|key)|card.?(number|no)"
    r"|(?<![a-z])(pass|pwd|auth|pin|otp|jwt|cvv|cvc|ssn|dsn)(?![a-z])"
)


class Preview(NamedTuple):
    """Indented JSON, and what was left out of it."""

    text: str
    hidden: int
    is_cut: bool


def preview(value: Any, *, reveal: bool = False, argument_names: Sequence[str] = ()) -> Preview:
    """``argument_names`` lets a task's positional arguments be hidden as if they had been named."""
    trimmer = _Trimmer(reveal)
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"}:
        trimmed = {key: trimmer.trim(value[key], 1, argument_names) for key in value}
    else:
        trimmed = trimmer.trim(value, 0, argument_names)
    return Preview(json.dumps(trimmed, indent=2, ensure_ascii=False), trimmer.hidden, trimmer.is_cut)


def argument_names(task: Any) -> list[str]:
    parameters = inspect.signature(task.run).parameters.values() if task else ()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def is_secret(name: str) -> bool:
    return _SECRET.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name[:_LONGEST_STRING]).lower()) is not None


class _Trimmer:
    """Copies a value until its room is used up."""

    def __init__(self, reveal: bool) -> None:
        self._reveal = reveal
        self._room = _MOST_CHARACTERS
        self.hidden = 0
        self.is_cut = False

    def trim(self, value: Any, depth: int, names: Sequence[str] = ()) -> Any:
        self._room -= 2 * depth + 8
        if value is None or isinstance(value, (bool, int, float)):
            return value
        if not isinstance(value, (dict, list, tuple)):
            return self._text(str(value))
        if depth >= _DEEPEST:
            return self._cut()
        if isinstance(value, dict):
            fields: dict[str, Any] = {}
            for key, each in value.items():
                if self._room <= 0:
                    return fields | {_CUT: self._cut(len(value) - len(fields))}
                name = self._text(str(key))
                fields[name] = self._member(str(key), each, depth)
            return fields
        items: list[Any] = []
        for index, each in enumerate(value):
            if self._room <= 0:
                return [*items, self._cut(len(value) - index)]
            items.append(self._member(names[index] if index < len(names) else "", each, depth))
        return items

    def _member(self, name: str, value: Any, depth: int) -> Any:
        if self._reveal or value is None or not is_secret(name):
            return self.trim(value, depth + 1)
        self.hidden += 1
        self._room -= 2 * depth + 16
        return HIDDEN

    def _text(self, text: str) -> str:
        self._room -= min(len(text), _LONGEST_STRING)
        return (
            text
            if len(text) <= _LONGEST_STRING
            else text[:_LONGEST_STRING] + self._cut(len(text) - _LONGEST_STRING)
        )

    def _cut(self, more: int = 0) -> str:
        self.is_cut = True
        return f"{_CUT} {more:,} more" if more else _CUT
