"""The options that pick messages, the same for every command."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from celery_hermes.operations.filters import STATES, Filter, Where
from celery_hermes.operations.text import parse_duration
from kombu_hermes.errors import UsageError
from kombu_hermes.stores.values import State

Command = Callable[..., None]


class Duration(click.ParamType):  # type: ignore[type-arg]  # Generic only in the newest click.
    """An option that is a length of time, in seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _parse_conditions(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> list[Where]:
    try:
        return [Where.parse(each) for each in values]
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


def _not_empty(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value == "":  # An unset shell variable must never mean all.
        raise click.BadParameter("expected some text")
    return value


def _split_names(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> list[str]:
    """As a worker's -Q does. An empty name is kept, so that an unset shell variable never means all."""
    return [name for value in values for name in value.split(",")]


queue_option = click.option(
    "-Q",
    "--queue",
    "queues",
    multiple=True,
    metavar="NAME",
    callback=_split_names,
    help="Only this queue. May be repeated, or a list such as high,low.",
)


def filter_options(allowed: Sequence[State] = STATES) -> Callable[[Command], Command]:
    """Add the filters to a command, which gets them as its ``wanted`` argument."""
    options = [
        queue_option,
        click.option(
            "--state",
            "states",
            multiple=True,
            type=click.Choice([state.value for state in State if state in allowed]),
            help="Only this state. May be repeated.",
        ),
        click.option(
            "--type", "types", multiple=True, metavar="TYPE", help="Only this type; * is a wildcard."
        ),
        click.option("--id", "ids", multiple=True, metavar="ID", help="Only this id. May be repeated."),
        click.option(
            "--where",
            multiple=True,
            metavar="FIELD=VALUE",
            callback=_parse_conditions,
            help="Only payloads with this value, such as user_id=7 or order.lines.0.sku=A1.",
        ),
        click.option("--older-than", type=Duration(), help="Only if older than this, such as 30d."),
        click.option("--newer-than", type=Duration(), help="Only if newer than this, such as 15m."),
        click.option("--overdue", is_flag=True, help="Only if it was delayed, and is past its due time."),
        click.option("--unreadable", is_flag=True, help="Only bodies that cannot be decoded."),
        click.option(
            "--reason",
            metavar="TEXT",
            callback=_not_empty,
            help="Only if failed with this text in the reason.",
        ),
        click.option(
            "--failed-since", type=Duration(), help="Only if it failed within this time, such as 2h."
        ),
        click.option("--group", metavar="GROUP", help="Only this group of the failures command."),
        click.option("--limit", type=click.IntRange(min=1), metavar="N", help="At most this many messages."),
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(*args: Any, states: Sequence[str], ids: Sequence[str], **given: Any) -> None:
            wanted = Filter(
                states=[state for state in STATES if (state.value in states if states else state in allowed)],
                states_given=bool(states),
                ids=frozenset(ids),
                **{
                    each.name: given.pop(each.name)
                    for each in dataclasses.fields(Filter)
                    if each.name in given
                },
            )
            command(*args, wanted=wanted, **given)

        decorated: Command = call
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate
