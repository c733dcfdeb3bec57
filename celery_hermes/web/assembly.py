"""Puts the guard, the views and the pages for errors together as a Flask app."""

import contextlib
from typing import Any

from flask import Flask, g, render_template
from werkzeug.exceptions import HTTPException

from celery_hermes.operations.errors import OperationError
from celery_hermes.web import formatting
from celery_hermes.web.dashboard import EXTENSION, Dashboard, current_dashboard
from celery_hermes.web.security import Guard, add_headers
from celery_hermes.web.views import (
    changes,
    failures,
    limits,
    messages,
    overview,
    probes,
    recurring,
    types,
    workers,
)
from kombu_hermes.errors import HermesError, NotSupported, StoreError, UsageError

_LARGEST_REQUEST = 64 * 1024
_PAGES = [
    (name, name.capitalize())
    for name in ("overview", "failures", "messages", "workers", "limits", "recurring", "types")
]
_ERRORS = (
    (StoreError, 503, "The store cannot be used"),
    (UsageError, 400, "That cannot be done as it was asked"),
    (OperationError, 404, "That was not found"),
    (NotSupported, 501, "This transport cannot do that"),
    (HermesError, 500, "The dashboard is not set up correctly"),
)


def assemble(dashboard: Dashboard, guard: Guard) -> Flask:
    app = Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = _LARGEST_REQUEST
    app.extensions[EXTENSION] = dashboard
    formatting.install(app.jinja_env)
    app.before_request(guard.check)
    app.after_request(add_headers)
    app.context_processor(_for_every_page)
    app.add_url_rule("/sign-in", "sign_in", guard.sign_in, methods=["POST"])
    app.add_url_rule("/sign-out", "sign_out", guard.sign_out, methods=["POST"])
    for module in (overview, failures, messages, changes, workers, limits, recurring, types, probes):
        app.register_blueprint(module.views)
    app.register_error_handler(HermesError, _explain)
    app.register_error_handler(HTTPException, _explain_refusal)
    return app


def _for_every_page() -> dict[str, Any]:
    """A visitor who has not been let in learns nothing of the app."""
    values: dict[str, Any] = {"transport": None, "pages": _PAGES}
    if g.get("is_admitted"):
        dashboard = current_dashboard()
        values |= {"read_only": dashboard.read_only, "running_changes": dashboard.changes.running()}
        with contextlib.suppress(HermesError):  # The page for that very error is being rendered.
            values["transport"] = dashboard.transport
    return values


def _explain(error: HermesError) -> tuple[str, int]:
    status, title = next((status, title) for kind, status, title in _ERRORS if isinstance(error, kind))
    return render_template("error.html", title=title, detail=str(error), is_outage=status == 503), status


def _explain_refusal(error: HTTPException) -> tuple[str, int, list[tuple[str, str]]]:
    page = render_template("error.html", title=error.name, detail=error.description)
    return page, error.code or 500, error.get_headers()
