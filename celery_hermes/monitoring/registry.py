"""The table in which each worker says that it lives, and what it is running."""

import dataclasses
import json
from dataclasses import dataclass
from typing import TypedDict

from kombu_hermes.stores.base import Records

TABLE = "workers"
#: A worker writes its report at least this often, and is taken for lost after ``LOST_SECONDS`` of silence.
REPORT_SECONDS = 3.0
LOST_SECONDS = 15.0
_FORGET_SECONDS = 3600.0
_VERSION = 1


class RunningTask(TypedDict):
    """A task that a worker has started."""

    id: str
    type: str
    queue: str
    since: float


@dataclass(frozen=True)
class WorkerReport:
    """One worker at one moment. Times are by the store's clock."""

    name: str
    pid: int
    queues: list[str]
    processes: int
    #: How many tasks are running. ``running`` may list only the oldest of them.
    busy: int
    running: list[RunningTask]
    started: float
    #: When it last began or ended a task, or had a reason of its own to take none.
    last_active: float
    is_paused: bool
    is_stopping: bool
    last_seen: float = 0.0

    def silence(self, now: float) -> float:
        """A report from the future is old too: a living worker soon writes one by the corrected clock."""
        return abs(now - self.last_seen)


def write_report(records: Records, key: str, report: WorkerReport) -> None:
    records.set(TABLE, key, json.dumps({"v": _VERSION, **dataclasses.asdict(report)}))


def remove_report(records: Records, key: str) -> None:
    records.delete(TABLE, key)


def read_reports(records: Records, now: float) -> list[WorkerReport]:
    """By name. A lost worker is listed for an hour, or until another has started under its name."""
    reports = [each for each in map(_parse, records.all(TABLE).values()) if each]
    reports.sort(key=lambda each: (each.name, each.started))
    newest = {each.name: each for each in reports}
    return [
        each
        for each in reports
        if each.silence(now) < (_FORGET_SECONDS if newest[each.name] is each else LOST_SECONDS)
    ]


def forget_lost(records: Records, now: float) -> None:
    for key, text in records.all(TABLE).items():
        if (report := _parse(text)) and report.silence(now) >= _FORGET_SECONDS:
            records.delete(TABLE, key)


def _parse(text: str) -> WorkerReport | None:
    """None for a report that is damaged, or in another version."""
    try:
        fields = json.loads(text)
        known = {each.name: fields[each.name] for each in dataclasses.fields(WorkerReport)}
        return WorkerReport(**known) if fields["v"] == _VERSION else None
    except (ValueError, LookupError, TypeError):
        return None
