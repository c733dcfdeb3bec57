"""Validates a payload into a model.

pydantic alone knows what each place wants, through aliases, unions and generics. So the payload is validated,
each value that it refuses is read again as PHP meant it, and that is repeated until nothing changes.
"""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

import pydantic
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from celery_hermes.errors import PayloadError
from celery_hermes.payloads.php_habits import reinterpret
from kombu_hermes.errors import ConfigurationError

#: The keys and indexes that lead to one value.
Path = tuple[str | int, ...]

_MOST_NAMED = 5
#: The texts of pydantic's own errors are safe to show when they quote only the model's side.
_MODEL_SIDE = {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "expected"}
_MODEL_SIDE |= {"class_name", "field_type", "actual_length", "discriminator"}


class PayloadModel:
    """One handler's ``payload=``."""

    def __init__(self, model: Any) -> None:
        self._name = getattr(model, "__name__", "its model")
        try:
            if not (isinstance(model, type) or get_args(model)):
                raise TypeError
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(model)
        except (TypeError, pydantic.PydanticUserError) as error:
            raise ConfigurationError(f"payload must be a pydantic model or a dataclass: {model!r}") from error

    def validate(self, payload: Any) -> Any:
        """Raises PayloadError. The payload is changed where it had one of PHP's habits."""
        root = [{} if payload is None else payload]
        changed: set[Path] = set()
        nulls = _Nulls()
        while True:
            try:
                return self._adapter.validate_python(copy.deepcopy(root[0]) if self._sees_input else root[0])
            except pydantic.ValidationError as error:
                errors = error.errors(include_url=False)
            if not (_reinterpret(root, errors, changed) or nulls.fill(root[0], errors)):
                raise PayloadError(self._explain(errors, nulls.tried))

    @functools.cached_property
    def _sees_input(self) -> bool:
        """Whether the model has a validator that may change its input, which is needed again."""
        kinds = {"function-before", "function-wrap", "function-plain"}
        return not kinds.isdisjoint(_texts_in(self._adapter.core_schema))

    def _explain(self, errors: list[ErrorDetails], filled: set[Path]) -> str:
        names = set(_texts_in(self._adapter.core_schema))
        problems = []
        for error in errors[:_MOST_NAMED]:
            # A key that the model does not name is data, and may be an address or a token.
            place = ".".join(
                str(each) if each in names or isinstance(each, int) else "*" for each in error["loc"]
            )
            is_safe = error["type"] in get_args(ErrorType) and error.get("ctx", {}).keys() <= _MODEL_SIDE
            text = error["msg"] if is_safe else error["type"].replace("_", " ")
            was_missing = error["input"] is None and any(error["loc"][: len(each)] == each for each in filled)
            problems.append(f"{place or 'the payload'}: {'Field required' if was_missing else text}")
        more = f"; and {len(errors) - _MOST_NAMED} more" if len(errors) > _MOST_NAMED else ""
        return f"The payload does not fit {self._name}. {'; '.join(problems)}{more}"


def _reinterpret(root: list[Any], errors: list[ErrorDetails], changed: set[Path]) -> bool:
    """Each place changes once. The inner go first, since they show which member of a union was meant."""
    changes: dict[Path, Any] = {}
    for error in errors:
        value = reinterpret(error["input"], error["type"])
        if value is not error["input"]:
            path = _find(root[0], error["loc"], functools.partial(operator.eq, error["input"]))
            if path is not None and path not in changed:
                changes.setdefault(path, value)
    outer = {path[:length] for path in changes for length in range(len(path))}
    for path in changes.keys() - outer:
        *to_parent, last = 0, *path
        _follow(root, to_parent)[last] = changes[path]
        changed.add(path)
    return bool(changes)


class _Nulls:
    """Laravel leaves out a property that has its default, and most defaults are null."""

    def __init__(self) -> None:
        self.tried: set[Path] = set()
        #: For an object's path: the location of the model for which it has been filled, and with which keys.
        self._added: dict[Path, tuple[Path, list[str | int]]] = {}

    def fill(self, payload: Any, errors: list[ErrorDetails]) -> bool:
        """The members of a union have one turn each, since one's nulls may not fit another."""
        turns: dict[Path, Path] = {}
        for location in [each["loc"] for each in errors if each["type"] == "missing"]:
            model = location[:-1]
            path = None if location in self.tried else _find(payload, model, _is_object)
            if path is None or turns.setdefault(path, model) != model:
                continue
            self.tried.add(location)
            node, (earlier, keys) = _follow(payload, path), self._added.get(path, (model, []))
            while keys and earlier != model:
                node.pop(keys.pop(), None)
            self._added[path] = model, keys
            if location[-1] not in node:
                node[location[-1]] = None
                keys.append(location[-1])
        return bool(turns)


def _is_object(node: Any) -> bool:
    return isinstance(node, dict)


def _find(node: Any, location: Sequence[str | int], is_wanted: Callable[[Any], bool]) -> Path | None:
    """pydantic's locations also name the members of unions, which are no steps in the data."""
    if not location:
        return () if is_wanted(node) else None
    if isinstance(node, (dict, list)):
        with contextlib.suppress(LookupError, TypeError):
            if (rest := _find(node[location[0]], location[1:], is_wanted)) is not None:  # type: ignore[index]
                return (location[0], *rest)
    return _find(node, location[1:], is_wanted)


def _follow(node: Any, path: Sequence[Any]) -> Any:
    for step in path:
        node = node[step]
    return node


def _texts_in(schema: Any) -> Iterator[str]:
    """Every name that the model declares is among these."""
    if isinstance(schema, str):
        yield schema
    elif isinstance(schema, type):
        yield schema.__name__
    elif isinstance(schema, (dict, list, tuple)):
        for each in schema.items() if isinstance(schema, dict) else schema:
            yield from _texts_in(each)
