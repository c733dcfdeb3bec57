"""The overview: what is wrong, each queue's counts, and the chart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from flask import Blueprint, redirect, render_template, request
from werkzeug import Response

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.doctor import examine
from celery_hermes.operations.health import check_waits, queues_for_python
from celery_hermes.operations.pauses import pause_queues, resume_queues
from celery_hermes.operations.shadows import ShadowCounts, shadow_counts
from celery_hermes.operations.status import QueueStatus, caveats, queue_statuses
from celery_hermes.operations.text import plural
from celery_hermes.operations.workers import registered_workers
from celery_hermes.web.changes import log_change
from celery_hermes.web.chart import chart_of
from celery_hermes.web.dashboard import current_dashboard, wait
from celery_hermes.web.formatting import link
from celery_hermes.web.readings import Pending
from celery_hermes.web.security import visitor
from celery_hermes.web.views.periods import PERIODS, ask_for_stats, chosen_period
from kombu_hermes.errors import UsageError
from kombu_hermes.stores.checks import Finding

views = Blueprint("overview", __name__)

_DOCTOR_REST_SECONDS = 5.0
_MOST_QUEUES = 200
#: The doctor's checks of what is happening now, each with the page that tells more. The rest are advice.
_URGENT = {
    "workers": ("workers.page", "See workers"),
    "consumers": ("workers.page", "See workers"),
    "handlers": ("types.page", "See types"),
    "forwarding": ("types.page", "See types"),
    "backlog": ("messages.page", "See messages"),
}


@dataclass(frozen=True)
class QueueSummary:
    """The counts of every queue of real work, and what follows from them."""

    rows: list[QueueStatus]
    caveats: list[str]
    #: The queues in which a message has waited too long.
    late: dict[str, Finding]


class Trouble(NamedTuple):
    """A finding, and a link to where it can be mended."""

    finding: Finding
    url: str = ""
    label: str = ""


def ask_for_queues() -> Pending[QueueSummary]:
    return current_dashboard().ask("queues", _read_queues)


def ask_for_shadows() -> Pending[ShadowCounts | None]:
    return current_dashboard().ask("shadows", shadow_counts)


@views.get("/")
def page() -> str:
    since, dashboard = chosen_period(), current_dashboard()
    asked_queues, asked_shadows, asked_stats = ask_for_queues(), ask_for_shadows(), ask_for_stats(since)
    asked_doctor = dashboard.ask("doctor", _examine, _DOCTOR_REST_SECONDS)
    asked_workers = dashboard.ask("workers", registered_workers) if dashboard.transport.has_records else None
    queues, stats = wait(asked_queues), wait(asked_stats).value if asked_stats else None
    workers, findings = wait(asked_workers).value if asked_workers else None, wait(asked_doctor).value
    return render_template(
        "overview.html",
        queues=queues,
        shadows=wait(asked_shadows).value,
        most_queues=_MOST_QUEUES,
        workers=None if workers is None else [each for each in workers if each["state"] != "lost"],
        is_examined=findings is not None,
        troubles=sorted(_troubles(queues.value, findings or []), key=lambda each: each.finding.level),
        advice=[each for name, each in findings or [] if name not in _URGENT and each.level == "warning"],
        stats=stats,
        chart=stats and chart_of(stats),
        since=since,
        periods=PERIODS,
    )


@views.post("/queues/<any(pause, resume):verb>")
def switch(verb: str) -> Response:
    if not (queue := request.values.get("queue")):
        raise UsageError(f"Name the queue to {verb}.")
    with current_dashboard().open() as deployment:
        changed = (pause_queues if verb == "pause" else resume_queues)(deployment, [queue])[queue]
    log_change(visitor(), f"{verb} of the queue {queue!r}" + ("" if changed else " changed nothing"))
    current_dashboard().readings.forget()
    return redirect(link("overview.page"), 303)


def _read_queues(deployment: Deployment) -> QueueSummary:
    rows = [row for row in queue_statuses(deployment) if not row.is_shadow]
    waits = ((row.queue, each) for row in queues_for_python(deployment, rows) for each in check_waits([row]))
    return QueueSummary(
        rows, caveats(deployment, rows), {queue: each for queue, each in waits if each.level == "problem"}
    )


def _examine(deployment: Deployment) -> list[tuple[str, Finding]]:
    return list(examine(deployment, beside_status=True))


def _troubles(queues: QueueSummary | None, findings: list[tuple[str, Finding]]) -> Iterator[Trouble]:
    for name, finding in findings:
        if name in _URGENT and finding.level in ("problem", "warning"):
            endpoint, label = _URGENT[name]
            yield Trouble(
                finding._replace(level="problem") if name == "workers" else finding, link(endpoint), label
            )
        elif finding.level == "problem":
            yield Trouble(finding)
    if queues is None:
        return
    for queue, finding in queues.late.items():
        yield Trouble(finding, link("messages.page", {"queue": queue, "state": "ready"}), "See messages")
    if failed := sum(row.failed for row in queues.rows):
        detail = f"{plural(failed)} {'has' if failed == 1 else 'have'} failed."
        yield Trouble(
            Finding("warning", detail, "Mend the cause, then replay."), link("failures.page"), "See failures"
        )
    for row in queues.rows:
        if row.paused:
            yield Trouble(Finding("warning", f"{row.queue} is paused, with {plural(row.ready)} ready."))
