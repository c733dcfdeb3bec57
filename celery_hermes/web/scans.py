"""Searches for pages. Each is bounded, tells how far it got, and keeps no bodies."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.failures import FailureGroups
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.messages import InspectedMessage, key_of
from celery_hermes.web.readings import Publish
from kombu_hermes.stores.values import State

T = TypeVar("T")

#: Delayed comes last, since a store may have to pass every ready message to find those.
READING_ORDER = (State.FAILED, State.IN_FLIGHT, State.READY, State.BLOCKED, State.DELAYED)
MOST_LISTED = 1000
MOST_GROUPS = 200
LONGEST_SECONDS = 120.0
_PUBLISH_SECONDS = 0.15
_LONGEST_CELL = 300
_LONGEST_TRACEBACK = 20_000


@dataclass(frozen=True)
class Scan(Generic[T]):
    """What a search has found."""

    found: T
    read: int
    matched: int
    #: The search stopped at a bound, so there may be more.
    is_cut: bool = False


@dataclass(frozen=True)
class Listing:
    """Lines for messages, the newest first, and the latest failure among them."""

    rows: list[dict[str, Any]]
    latest_failure: dict[str, Any] | None


class _OutOfTime(Exception):
    """Ends a search from within, where it may go long without a match."""


class BoundedSearch(Generic[T]):
    """Yields the matches of a filter, and now and then publishes what ``found`` gives."""

    def __init__(
        self, deployment: Deployment, wanted: Filter, found: Callable[[], T], publish: Publish[Scan[T]]
    ) -> None:
        self._deployment = deployment
        self._wanted = wanted
        self._found = found
        self._publish = publish
        self._read = self._matched = 0
        self._publish_at = time.monotonic() + _PUBLISH_SECONDS
        self._stop_at = time.monotonic() + LONGEST_SECONDS
        self._is_cut = False

    def matches(self, most: int | None = None) -> Iterator[InspectedMessage]:
        deployment, wanted = self._deployment, self._wanted
        with contextlib.suppress(_OutOfTime):
            for stored in wanted.search(deployment, deployment.queues(wanted.queues), self._on_read):
                if self._matched == most:
                    self._is_cut = True
                    return
                self._matched += 1
                yield InspectedMessage(deployment.broker, stored)

    def result(self) -> Scan[T]:
        return Scan(self._found(), self._read, self._matched, self._is_cut)

    def _on_read(self) -> None:
        if (now := time.monotonic()) >= self._stop_at:
            self._is_cut = True
            raise _OutOfTime
        if now >= self._publish_at:
            self._publish(self.result())
            self._publish_at = time.monotonic() + max(_PUBLISH_SECONDS, 10 * (time.monotonic() - now))
        self._read += 1


def list_messages(
    deployment: Deployment, publish: Publish[Scan[Listing]], wanted: Filter, *, count_all: bool = False
) -> Scan[Listing]:
    """The first matches that are found, or with ``count_all`` the newest of them all."""
    rows: list[dict[str, Any]] = []
    latest: dict[str, Any] | None = None

    def listing() -> Listing:
        rows.sort(key=lambda row: (-(row["failed_at"] or row["created"] or 0), row["key"]))
        del rows[MOST_LISTED:]
        return Listing(list(rows), latest)

    search = BoundedSearch(deployment, wanted, listing, publish)
    for inspected in search.matches(None if count_all else MOST_LISTED):
        rows.append(row := summary_of(deployment, inspected))
        if row["failed_at"] is not None and (latest is None or row["failed_at"] > latest["failed_at"]):
            latest = row | failure_of(inspected)
    return search.result()


def group_failures(
    deployment: Deployment, publish: Publish[Scan[list[dict[str, Any]]]], wanted: Filter
) -> Scan[list[dict[str, Any]]]:
    groups = FailureGroups()
    search = BoundedSearch(deployment, wanted, groups.rows, publish)
    for inspected in search.matches():
        groups.add(inspected)
    return search.result()


def summary_of(deployment: Deployment, inspected: InspectedMessage) -> dict[str, Any]:
    stored, row = inspected.stored, inspected.summary(deployment)
    for name in ("id", "type", "reason", "unreadable", "php_only"):
        row[name] = row[name] and row[name][:_LONGEST_CELL]
    return row | {
        "reason": row["reason"] and row["reason"].partition("\n")[0],
        "key": key_of(stored),
        "error": inspected.error,
        "failed_at": stored.failure and stored.failure.failed_at,
    }


def failure_of(inspected: InspectedMessage) -> dict[str, Any]:
    failure = inspected.stored.failure
    return {
        "reason": failure and _shortened(failure.reason),
        "traceback": failure and failure.traceback and _shortened(failure.traceback.rstrip()),
    }


def _shortened(text: str) -> str:
    """Python's traceback ends with its point, and PHP's begins with it."""
    if len(text) <= _LONGEST_TRACEBACK:
        return text
    half = _LONGEST_TRACEBACK // 2
    return f"{text[:half]}\n… {len(text) - 2 * half:,} characters are left out …\n{text[-half:]}"
