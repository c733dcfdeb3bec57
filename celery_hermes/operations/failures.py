"""Failed messages, grouped by their type and their exception."""

import dataclasses
from collections import Counter
from typing import Any

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.messages import SkimmedMessage, count
from kombu_hermes.stores.values import State

_LONGEST_TEXT = 500


class FailureGroups:
    """The groups of the failed messages that have been added so far."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[str, Any]] = {}

    def add(self, inspected: SkimmedMessage) -> None:
        message, failure, key = inspected.message, inspected.stored.failure, inspected.group
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = {
                "type": message and message.type[:_LONGEST_TEXT],
                "error": inspected.error,
                "count": 0,
                **dict.fromkeys(["first", "last", "reason"]),
                "queues": Counter(),
                "group": key,
            }
        group["count"] += 1
        group["queues"][inspected.stored.queue] += 1
        if failure:
            group["first"] = min(failure.failed_at, group["first"] or failure.failed_at)
            if failure.failed_at >= (group["last"] or 0):
                group["last"] = failure.failed_at
                group["reason"] = failure.reason[:_LONGEST_TEXT].partition("\n")[0]

    def rows(self) -> list[dict[str, Any]]:
        """The largest group first. ``reason`` is that of its latest failure."""
        rows = [group | {"queues": dict(group["queues"])} for group in self._groups.values()]
        return sorted(rows, key=lambda row: (-row["count"], row["type"] or "", row["error"] or ""))


def group_failures(deployment: Deployment, wanted: Filter) -> list[dict[str, Any]]:
    wanted = dataclasses.replace(wanted, states=[State.FAILED])
    broker, queues, groups = deployment.broker, deployment.queues(wanted.queues), FailureGroups()
    with deployment.progress("Reading", lambda: count(broker, queues, wanted.states)) as advance:
        for stored in wanted.search(deployment, queues, advance):
            groups.add(SkimmedMessage(broker, stored))
    return groups.rows()
