"""From a call's arguments to the keys of its limits."""

import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from kombu.utils.json import JSONEncoder

from celery_hermes.limits.rules import Key, Limit, Unique
from kombu_hermes.errors import SerializeError

_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


class Arguments(NamedTuple):
    """One call's arguments, in the forms that a key may ask for."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    by_name: Mapping[str, Any]
    is_payload: bool = False


def of_call(task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    """With the defaults filled in, so that every way of writing one call gives one key."""
    signature = _signature(task.run)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named = {
        name: value
        for name, value in bound.arguments.items()
        if signature.parameters[name].kind is not Parameter.VAR_KEYWORD
    }
    return Arguments(bound.args, bound.kwargs, bound.kwargs | named)


def of_payload(payload: Any) -> Arguments:
    return Arguments([payload], {}, payload if isinstance(payload, dict) else {}, is_payload=True)


def key_of(limit: Limit, arguments: Callable[[], Arguments]) -> str:
    """Raises SerializeError. The arguments are read only if the key needs them."""
    try:
        if limit.key is None:
            return _as_text(list(arguments()[:2])) if isinstance(limit, Unique) else ""
        call = arguments()
        if isinstance(limit.key, str):
            return limit.key.format(*call.args, **call.by_name)
        return _from_function(limit.key, call)
    except Exception as error:
        # Another error's text may quote an argument.
        detail = f": {error!s:.100}" if isinstance(error, (KeyError, TypeError)) else ""
        what = f"The key of {type(limit).__name__}({describe(limit.key)}) cannot be computed"
        raise SerializeError(f"{what}: {type(error).__name__}{detail}") from error


def _from_function(function: Callable[..., object], call: Arguments) -> str:
    """It gets the arguments that it names. If it names others, it is called as the task would be."""
    wanted = _signature(function).parameters.values()
    kinds = {each.kind for each in wanted}
    required = [each for each in wanted if each.default is each.empty and each.kind is not each.VAR_KEYWORD]
    unknown = [each.name for each in required if each.name not in call.by_name]
    if not (unknown or kinds & {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL}):
        names = call.by_name.keys() if Parameter.VAR_KEYWORD in kinds else {each.name for each in wanted}
        return _as_key(function(**{name: value for name, value in call.by_name.items() if name in names}))
    key = _as_key(function(*call.args, **call.kwargs))
    may_lack = call.is_payload and unknown not in ([], ["payload"]) and (call.by_name or not call.args[0])
    if may_lack and (repr(call.args[0]) in key or _as_text(call.args[0]) in key):
        raise KeyError(unknown[0])  # It took the whole payload for a field, which this payload lacks.
    return key


def describe(key: Key) -> str:
    return (
        "" if key is None else repr(key) if isinstance(key, str) else getattr(key, "__qualname__", "function")
    )


def digest(*parts: object) -> str:
    """A short and safe name for any text."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _as_key(value: object) -> str:
    return value if isinstance(value, str) else _as_text(value)


def _as_text(value: object) -> str:
    # The round trip turns a dict's keys into text, which can be sorted.
    return json.dumps(json.loads(json.dumps(value, default=_plain)), sort_keys=True)


def _plain(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        return sorted(map(_as_text, value))
    return value.model_dump() if hasattr(value, "model_dump") else JSONEncoder().default(value)
