"""The recurring tasks, with their last and next runs."""

import re
import time
from typing import Any

from flask import Blueprint, render_template

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.recurring import recurring_rows
from celery_hermes.web.dashboard import current_dashboard, wait

views = Blueprint("recurring", __name__)

_MOST_ENTRIES = 500
_LATE_SECONDS = 60.0
#: Celery writes a schedule as <freq: 30.00 seconds>, or as <crontab: 0 4 * * * (m/h/dM/MY/d)>.
_INTERVAL = re.compile(r"<freq: (\d+(?:\.\d*[1-9])?)\.?0* (\w+)>")
_CRONTAB = re.compile(r"<crontab: (.*) \(m/h/dM/MY/d\)>")


@views.get("/recurring")
def page() -> str:
    reading = (
        wait(current_dashboard().ask("recurring", _read))
        if current_dashboard().transport.has_records
        else None
    )
    return render_template("recurring.html", reading=reading, most=_MOST_ENTRIES)


def _read(deployment: Deployment) -> list[dict[str, Any]]:
    before = time.time() - _LATE_SECONDS
    return [
        row | {"schedule": _plain(row["schedule"]), "is_late": (row["next_run"] or before) < before}
        for row in recurring_rows(deployment)
    ]


def _plain(schedule: str) -> str:
    if interval := _INTERVAL.fullmatch(schedule):
        return f"every {interval[1]} {interval[2]}"
    return f"cron {crontab[1]}" if (crontab := _CRONTAB.fullmatch(schedule)) else schedule
