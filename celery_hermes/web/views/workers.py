"""The workers."""

from typing import Any

from flask import Blueprint, render_template

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.workers import worker_rows
from celery_hermes.web.dashboard import current_dashboard, wait
from kombu_hermes.errors import NotSupported

views = Blueprint("workers", __name__)


@views.get("/workers")
def page() -> str:
    return render_template("workers.html", reading=wait(current_dashboard().ask("worker rows", _read)))


def _read(deployment: Deployment) -> list[dict[str, Any]]:
    try:
        return worker_rows(deployment)
    except NotSupported:  # The page itself says that workers cannot register on this transport.
        return []
