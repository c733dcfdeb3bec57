"""Validates a payload into a model.

pydantic alone knows what each place wants, through aliases, unions and generics. So the payload is validated,
each value that it refuses is read again as PHP meant it, and that is repeated until nothing changes.
"""

import contextlib
from collections.abc import Iterator, Sequence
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
        filled: set[Path] = set()
        while True:
            try:
                return self._adapter.validate_python(root[0])
            except pydantic.ValidationError as error:
                errors = error.errors(include_url=False)
            if not (_reinterpret(root, errors, changed) or _fill_nulls(root, errors, filled)):
                raise PayloadError(self._explain(errors, filled))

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
            path = _find(root[0], error["loc"], error["input"])
            if path is not None and path not in changed:
                changes.setdefault(path, value)
    outer = {path[:length] for path in changes for length in range(len(path))}
    for path in changes.keys() - outer:
        *to_parent, last = 0, *path
        _follow(root, to_parent)[last] = changes[path]
        changed.add(path)
    return bool(changes)


def _fill_nulls(root: list[Any], errors: list[ErrorDetails], filled: set[Path]) -> bool:
    """Laravel leaves out a property that has its default, and most defaults are null."""
    missing = [each for each in errors if each["type"] == "missing" and each["loc"] not in filled]
    for error in missing:
        filled.add(error["loc"])
        if isinstance(error["input"], dict):
            error["input"].setdefault(error["loc"][-1], None)
    return bool(missing)


def _find(node: Any, location: Sequence[str | int], wanted: Any) -> Path | None:
    """pydantic's locations also name the members of unions, which are no steps in the data."""
    if not location:
        return () if node is wanted else None
    if isinstance(node, (dict, list)):
        with contextlib.suppress(LookupError, TypeError):
            if (rest := _find(node[location[0]], location[1:], wanted)) is not None:  # type: ignore[index]
                return (location[0], *rest)
    return _find(node, location[1:], wanted)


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
