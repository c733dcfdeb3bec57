"""``/metrics`` and ``/health``, which are for programs."""

import time
from typing import TypeVar

from flask import Blueprint, jsonify, request
from werkzeug import Response

from celery_hermes.operations.health import DEFAULT_MAX_WAIT, check_health, is_healthy
from celery_hermes.operations.prometheus import exposition
from celery_hermes.operations.text import parse_duration, printable
from celery_hermes.web.dashboard import current_dashboard, deadline
from celery_hermes.web.readings import Pending
from kombu_hermes.errors import StoreError, StoreUnavailable, UsageError
from kombu_hermes.stores.checks import Finding

T = TypeVar("T")

views = Blueprint("probes", __name__)

#: A program cannot be told that figures are old or missing, so it is kept waiting rather than given those.
_OLDEST_SECONDS = 90.0
_PATIENCE_SECONDS = 8.0


@views.get("/metrics")
def metrics() -> Response:
    try:
        text, age = _answer(current_dashboard().ask("metrics", exposition))
    except StoreError as error:
        return Response(printable(str(error)) + "\n", 503, mimetype="text/plain")
    return Response(
        text, headers={"Age": str(int(age))}, content_type="text/plain; version=0.0.4; charset=utf-8"
    )


@views.get("/health")
def health() -> tuple[Response, int]:
    queues = tuple(request.args.getlist("queue"))
    try:
        max_wait = parse_duration(request.args.get("max_wait", str(DEFAULT_MAX_WAIT)))
    except ValueError as error:
        raise UsageError(f"For max_wait, {error}.") from None
    pending = current_dashboard().ask(
        ("health", queues, max_wait), lambda deployment: check_health(deployment, queues, max_wait)
    )
    try:
        results, age = _answer(pending)
    except StoreError as error:
        results, age = [("store", Finding("problem", str(error)))], 0
    response = jsonify([{"check": name, **finding._asdict()} for name, finding in results])
    response.headers["Age"] = str(int(age))
    return response, 200 if is_healthy(results) else 503


def _answer(pending: Pending[T]) -> tuple[T, float]:
    """The value, and its age in seconds."""
    reading = pending.wait(deadline(), _OLDEST_SECONDS)
    if reading.value is None:
        reading = pending.wait(time.monotonic() + _PATIENCE_SECONDS, _OLDEST_SECONDS)
    if reading.value is None:
        raise StoreUnavailable(f"The store has not answered within {_PATIENCE_SECONDS:.0f} s.")
    return reading.value, reading.age
