"""The conditions that pick messages, the same for every operation."""

import fnmatch
import itertools
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.messages import SkimmedMessage, key_of, scan
from kombu_hermes.errors import UsageError
from kombu_hermes.formats.base import Outline
from kombu_hermes.stores.values import State, Stored

#: Ready comes after the states that lead to it, so that a scan does not miss a message which moves on.
STATES = (State.DELAYED, State.BLOCKED, State.READY, State.IN_FLIGHT, State.FAILED)
AT_REST = (State.DELAYED, State.BLOCKED, State.READY, State.FAILED)

_MISSING = object()


@dataclass(frozen=True)
class Where:
    """A condition on one field of the payload, such as ``user.id=7``."""

    path: tuple[str, ...]
    text: str
    value: Any  # The text as JSON, if it is that.

    @classmethod
    def parse(cls, condition: str) -> "Where":
        name, equals, text = condition.partition("=")
        if not name or not equals:
            raise UsageError("expected FIELD=VALUE, such as user_id=7")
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
    """A message must meet every condition that is set."""

    queues: Sequence[str] = ()
    states: Sequence[State] = STATES
    types: Sequence[str] = ()
    ids: frozenset[str] = frozenset()
    where: Sequence[Where] = ()
    older_than: float | None = None
    newer_than: float | None = None
    overdue: bool = False
    unreadable: bool = False
    #: These three pick only among failed messages.
    reason: str | None = None
    failed_since: float | None = None
    group: str | None = None
    #: Particular messages, by ``key_of``. Equal bodies share a key, so each mention picks one of them.
    keys: Sequence[str] = ()
    #: Leaves out what failed after this time, or was created after it.
    until: float | None = None
    limit: int | None = None
    states_given: bool = False
    now: float = field(default_factory=time.time)

    @cached_property
    def reads_bodies(self) -> bool:
        ages = any(each is not None for each in (self.older_than, self.newer_than, self.until))
        return self._picks_content or self.unreadable or ages or self.overdue or self.picks_failures

    @cached_property
    def _picks_content(self) -> bool:
        return bool(self.types or self.ids or self.where)

    @cached_property
    def picks_failures(self) -> bool:
        return any(each is not None for each in (self.reason, self.failed_since, self.group))

    @cached_property
    def _type_pattern(self) -> re.Pattern[str]:
        # Only * is special: types may hold brackets and question marks.
        globs = (re.sub(r"[\[?]", r"[\g<0>]", type) for type in self.types)
        return re.compile("|".join(map(fnmatch.translate, globs)))

    def matches(self, inspected: SkimmedMessage) -> bool:
        message, created = inspected.message, inspected.created
        if (self.overdue and not inspected.is_overdue(self.now)) or (self.unreadable and message):
            return False
        if self.older_than is not None and (created is None or self.now - created < self.older_than):
            return False
        if self.newer_than is not None and (created is None or self.now - created > self.newer_than):
            return False
        if self.picks_failures and not self._matches_failure(inspected):
            return False
        if self.until is not None and _came_after(inspected, self.until):
            return False
        if message is None:
            return not self._picks_content
        return self._matches_content(message)

    def _matches_content(self, message: Outline) -> bool:
        return (
            (not self.ids or message.id in self.ids)
            and (not self.types or self._type_pattern.match(message.type) is not None)
            and (not self.where or all(condition.matches(message.payload) for condition in self.where))
        )

    def _matches_failure(self, inspected: SkimmedMessage) -> bool:
        failure = inspected.stored.failure
        if self.group is not None and self.group != inspected.group:
            return False
        if self.reason is not None and not (failure and self.reason.casefold() in failure.reason.casefold()):
            return False
        return self.failed_since is None or bool(
            failure and self.now - failure.failed_at <= self.failed_since
        )

    def search(
        self, deployment: Deployment, queues: Sequence[str], on_read: Callable[[], None] = lambda: None
    ) -> Iterator[Stored]:
        def matching() -> Iterator[Stored]:
            states = [each for each in self.states if each is State.FAILED or not self.picks_failures]
            broker, keys, reads_bodies = deployment.broker, Counter(self.keys), self.reads_bodies
            picks_content = self._picks_content
            for stored in scan(broker, queues, states, deployment.warn):
                on_read()
                if keys and not keys[key_of(stored)]:
                    continue
                if picks_content and (outline := broker.skim(stored)) and not self._matches_content(outline):
                    continue  # Most messages of a long search end here.
                if not reads_bodies or self.matches(SkimmedMessage(broker, stored)):
                    if keys:
                        keys[key_of(stored)] -= 1
                    yield stored

        return itertools.islice(matching(), self.limit and min(self.limit, sys.maxsize))


def _came_after(inspected: SkimmedMessage, start: float) -> bool:
    """A time still to come is from a clock that is wrong, and tells nothing."""
    failure = inspected.stored.failure
    moment = failure.failed_at if failure else inspected.created
    return moment is not None and start < moment <= time.time()
