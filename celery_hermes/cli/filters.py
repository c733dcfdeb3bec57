"""The options that pick messages, the same for every command."""

import dataclasses
import fnmatch
import itertools
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

import click

from celery_hermes.cli.found import Found, scan
from celery_hermes.cli.text import Duration
from kombu_hermes.broker import Broker
from kombu_hermes.stores.values import State, Stored

Command = Callable[..., None]

#: Delayed comes before ready, so that a scan does not miss a message which falls due during it.
STATES = (State.DELAYED, State.READY, State.IN_FLIGHT, State.FAILED)
AT_REST = (State.DELAYED, State.READY, State.FAILED)

_MISSING = object()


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


@dataclass(frozen=True)
class Where:
    """``--where user.id=7``."""

    path: tuple[str, ...]
    text: str
    value: Any  # The text as JSON, if it is that.

    @classmethod
    def parse(cls, condition: str) -> "Where":
        name, equals, text = condition.partition("=")
        if not name or not equals:
            raise click.BadParameter("expected FIELD=VALUE, such as user_id=7")
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = _MISSING
        return cls(tuple(name.split(".")), text, value)

    def matches(self, payload: Any) -> bool:
        found = _dig(payload, self.path)
        if found is _MISSING and isinstance(payload, dict) and payload.keys() == {"args", "kwargs"}:
            found = _dig(payload["kwargs"], self.path)
        if found is _MISSING:
            return False
        # PHP often writes a number as text, so 7 finds "7" too. But true is not 1.
        same_kind = isinstance(found, bool) == isinstance(self.value, bool)
        return bool(found == self.text or (same_kind and found == self.value))


def _dig(value: Any, path: Sequence[str]) -> Any:
    for depth, key in enumerate(path):
        if isinstance(value, dict):
            if (dotted := ".".join(path[depth:])) in value:
                return value[dotted]
            value = value.get(key, _MISSING)
        elif isinstance(value, list) and key.isdecimal() and len(key) < 10 and int(key) < len(value):
            value = value[int(key)]
        else:
            return _MISSING
    return value


@dataclass(frozen=True)
class Filter:
    queues: Sequence[str] = ()
    states: Sequence[State] = STATES
    types: Sequence[str] = ()
    ids: frozenset[str] = frozenset()
    where: Sequence[Where] = ()
    older_than: float | None = None
    newer_than: float | None = None
    overdue: bool = False
    unreadable: bool = False
    limit: int | None = None
    states_given: bool = False
    now: float = field(default_factory=time.time)

    @cached_property
    def reads_bodies(self) -> bool:
        ages = self.older_than is not None or self.newer_than is not None
        return bool(self.types or self.ids or self.where or ages or self.overdue or self.unreadable)

    @cached_property
    def _type_pattern(self) -> re.Pattern[str]:
        # Only * is special: types may hold brackets and question marks.
        globs = (re.sub(r"[\[?]", r"[\g<0>]", type) for type in self.types)
        return re.compile("|".join(map(fnmatch.translate, globs)))

    def matches(self, found: Found) -> bool:
        message, created = found.message, found.created
        if (self.overdue and not found.is_overdue(self.now)) or (self.unreadable and message):
            return False
        if self.older_than is not None and (created is None or self.now - created < self.older_than):
            return False
        if self.newer_than is not None and (created is None or self.now - created > self.newer_than):
            return False
        if message is None:
            return not (self.types or self.ids or self.where)
        return (
            (not self.ids or message.id in self.ids)
            and self._type_pattern.match(message.type) is not None
            and all(condition.matches(message.payload) for condition in self.where)
        )

    def search(
        self, broker: Broker, queues: Sequence[str], on_read: Callable[[], None] = lambda: None
    ) -> Iterator[Stored]:
        def matching() -> Iterator[Stored]:
            for stored in scan(broker, queues, self.states):
                on_read()
                if not self.reads_bodies or self.matches(Found(broker, stored)):
                    yield stored

        return itertools.islice(matching(), self.limit and min(self.limit, sys.maxsize))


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
            callback=lambda ctx, param, conditions: [Where.parse(each) for each in conditions],
            help="Only payloads with this value, such as user_id=7 or order.lines.0.sku=A1.",
        ),
        click.option(
            "--older-than", type=Duration(), help="Only if created before this long ago, such as 30d."
        ),
        click.option(
            "--newer-than", type=Duration(), help="Only if created since this long ago, such as 15m."
        ),
        click.option("--overdue", is_flag=True, help="Only if put off until a time now past."),
        click.option("--unreadable", is_flag=True, help="Only bodies that cannot be decoded."),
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
