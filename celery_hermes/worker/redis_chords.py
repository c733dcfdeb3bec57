"""Keeps Celery's Redis backend from failing a chord because Redis was full while it joined the parts."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

#: None outside ``on_chord_part_return``. Inside, whether the last part has returned.
_is_joining: ContextVar[bool | None] = ContextVar("is_joining", default=None)

Call = Callable[..., Any]


def wait_while_joining(backend: Any, waiting: Callable[[Call], Call]) -> None:
    """The backend turns any error of a join into the chord's failure, so each command must wait by itself."""
    client, part_return, restore_group = backend.client, backend.on_chord_part_return, backend.restore_group
    execute_command, new_pipeline = client.execute_command, client.pipeline

    def on_chord_part_return(*args: Any, **kwargs: Any) -> Any:
        token = _is_joining.set(False)
        try:
            return part_return(*args, **kwargs)
        finally:
            _is_joining.reset(token)

    def begin_join(*args: Any, **kwargs: Any) -> Any:
        if _is_joining.get() is not None:
            _is_joining.set(True)
        return restore_group(*args, **kwargs)

    def execute(*args: Any, **kwargs: Any) -> Any:
        return (waiting(execute_command) if _is_joining.get() else execute_command)(*args, **kwargs)

    def pipeline(*args: Any, **kwargs: Any) -> Any:
        pipe = new_pipeline(*args, **kwargs)
        if _is_joining.get():
            pipe.execute = waiting(_repeatable(pipe))
        return pipe

    backend.on_chord_part_return, backend.restore_group = on_chord_part_return, begin_join
    client.execute_command, client.pipeline = execute, pipeline


def _repeatable(pipe: Any) -> Call:
    """A pipeline forgets its commands even when it fails."""
    execute = pipe.execute

    def execute_or_keep(*args: Any, **kwargs: Any) -> Any:
        commands = list(pipe.command_stack)
        try:
            return execute(*args, **kwargs)
        except Exception:
            pipe.command_stack = commands
            raise

    return execute_or_keep
