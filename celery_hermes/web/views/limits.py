"""The limits that are in use, with their holders."""

from flask import Blueprint, render_template

from celery_hermes.operations.limits import limit_rows
from celery_hermes.web.dashboard import current_dashboard, wait

views = Blueprint("limits", __name__)

_MOST_KEYS = 200


@views.get("/limits")
def page() -> str:
    reading = (
        wait(current_dashboard().ask("limits", limit_rows))
        if current_dashboard().transport.has_lines
        else None
    )
    return render_template("limits.html", reading=reading, most=_MOST_KEYS)
