"""What the views share: the way to the store, the reads of it, and the changes under way."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from flask import current_app, g

from celery_hermes.operations.deployment import Deployment
from celery_hermes.web.changes import ChangeRunner
from celery_hermes.web.readings import Pending, Publish, Reading, Readings
from kombu_hermes.urls import hide_password, split_query

T = TypeVar("T")

EXTENSION = "hermes"
#: How long one page waits for all of its reads.
_PATIENCE_SECONDS = 0.4


@dataclass(frozen=True)
class TransportFacts:
    """What the app's transport is, and what it can do."""

    scheme: str
    address: str
    can_browse: bool
    has_records: bool
    has_lines: bool
    fails_to_queue: bool
    may_share_with_php: bool


class Dashboard:
    """One dashboard."""

    def __init__(self, app: Any, *, has_app: bool, read_only: bool) -> None:
        self._app = app
        self.has_app = has_app
        self.read_only = read_only
        self.readings = Readings()
        self.changes = ChangeRunner(self.open, self.readings.forget)

    def open(self, **view: Any) -> Deployment:
        """Each read and each change has connections of its own, so a fork or a failover harms none."""
        return Deployment(self._app, has_app=self.has_app, **view)

    @cached_property
    def transport(self) -> TransportFacts:
        with self.open() as deployment:
            broker = deployment.broker
            return TransportFacts(
                broker.scheme,
                hide_password(split_query(broker.url)[0]),
                can_browse=broker.store.browser is not None,
                has_records=broker.store.records is not None,
                has_lines=broker.store.lines is not None,
                fails_to_queue=broker.store.capabilities.fails_to_queue,
                may_share_with_php=deployment.may_share_with_php,
            )

    def ask(self, key: Hashable, read: Callable[[Deployment], T], rest_seconds: float = 0) -> Pending[T]:
        return self.ask_in_parts(key, lambda deployment, publish: read(deployment), rest_seconds)

    def ask_in_parts(
        self, key: Hashable, read: Callable[[Deployment, Publish[T]], T], rest_seconds: float = 0
    ) -> Pending[T]:
        def with_deployment(publish: Publish[T]) -> T:
            with self.open() as deployment:
                return read(deployment, publish)

        return self.readings.ask(key, with_deployment, rest_seconds)


def current_dashboard() -> Dashboard:
    found: Dashboard = current_app.extensions[EXTENSION]
    return found


def deadline() -> float:
    """When this request stops waiting, by the monotonic clock."""
    until: float = g.setdefault("deadline", time.monotonic() + _PATIENCE_SECONDS)
    return until


def wait(pending: Pending[T]) -> Reading[T]:
    """While a read is still under way, the page asks for itself again."""
    reading = pending.wait(deadline())
    g.is_unfinished = g.get("is_unfinished") or reading.running_seconds is not None
    return reading
