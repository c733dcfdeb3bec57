"""``celery hermes``: see and repair the queues.

Every ``celery`` command imports this module, so it loads a subcommand only when that is asked for.
"""

import difflib
import io
import pkgutil
import sys
from typing import Any

import click
from celery.bin.base import handle_preload_options

_COMMANDS = {
    "status": "status:status",
    "failures": "failures:failures",
    "stats": "stats:stats",
    "types": "types:types",
    "list": "browse:list_",
    "show": "browse:show",
    "emit": "emit:emit",
    "cancel": "repair:cancel",
    "replay": "repair:replay",
    "move": "move:move",
    "pause": "control:pause",
    "resume": "control:resume",
    "shutdown": "control:shutdown",
    "limits": "limits:limits",
    "recurring": "recurring:recurring",
    "doctor": "doctor:doctor",
    "health": "health:health",
    "web": "web:web",
    "jobs": "jobs:jobs",
    "workers": "workers:workers",
}


class _LazyGroup(click.Group):
    """A group that imports a subcommand only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            nearest = difflib.get_close_matches(cmd_name, _COMMANDS, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"There are: {', '.join(_COMMANDS)}."
            ctx.fail(f"No such command {cmd_name!r}. {hint}")
        command: click.Command = pkgutil.resolve_name(f"{__name__}.{_COMMANDS[cmd_name]}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        from celery_hermes.cli.errors import one_line_errors

        if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe's encoding lacks most characters.
            sys.stdout.reconfigure(errors="backslashreplace")
        with one_line_errors():
            return super().invoke(ctx)


@click.group(cls=_LazyGroup)
@click.pass_context
@handle_preload_options  # type: ignore[untyped-decorator]
def hermes(ctx: click.Context, **preload_options: Any) -> None:
    """See and repair Hermes queues.

    \b
    Name the app, or the broker alone, before the word hermes:
      celery -A app hermes status
      celery -b hermes:///var/hermes hermes status
    """
