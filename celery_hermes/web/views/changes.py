"""A change in its three steps: the count, the confirmation, and the progress."""

import dataclasses
import math
import secrets
import time
from dataclasses import dataclass, field
from functools import partial

from flask import Blueprint, abort, render_template, request

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.web.changes import ACTIONS, Action, RequestedChange, calling
from celery_hermes.web.dashboard import current_dashboard, deadline, wait
from celery_hermes.web.query import PageQuery, whole_number
from celery_hermes.web.readings import Publish
from celery_hermes.web.security import visitor
from kombu_hermes.errors import UsageError
from kombu_hermes.stores.values import State

views = Blueprint("changes", __name__)

_ACTION = f"<any({', '.join(ACTIONS)}):name>"


@dataclass
class Count:
    """What a change would touch."""

    at: float
    read: int = 0
    counts: dict[tuple[str, State], int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@views.get(f"/{_ACTION}")
def confirm(name: str) -> str:
    if current_dashboard().read_only:
        abort(403, "This dashboard is read-only.")
    action, query = ACTIONS[name], PageQuery(request.args, ["selection"])
    if "selection" in request.args and "key" not in query.values:  # An empty selection must never mean all.
        raise UsageError("No message was selected. Go back, and tick at least one.")
    read = partial(_count, action=action, wanted=query.to_filter(action.states))
    reading = wait(current_dashboard().ask_in_parts((name, query.key), read))
    return render_template(
        "confirm.html", name=name, action=action, query=query, reading=reading, id=secrets.token_hex(12)
    )


@views.post(f"/{_ACTION}")
def start(name: str) -> str:
    """It changes no more than the confirmed count, and nothing that came after the counting."""
    action, query, form = ACTIONS[name], PageQuery(request.args), request.form
    wanted, count = query.to_filter(action.states), whole_number("count", form.get("count", ""))
    assert count
    until = form.get("until", type=float) if "until" in form else time.time()
    if until is None or not math.isfinite(until):
        raise UsageError("until must be a time in Unix seconds.")
    if not (id := form.get("id", secrets.token_hex(12))).isalnum():
        raise UsageError("A change's id must be letters and digits.")
    wanted = dataclasses.replace(wanted, until=until, limit=min(count, wanted.limit or count))
    reset_retries = form.get("reset_retries") == "1"
    description = query.describe() + (", resetting retries" if reset_retries else "")
    return _progress(
        current_dashboard().changes.start(
            RequestedChange(id, action, wanted, reset_retries, visitor(), description)
        )
    )


@views.get("/changes/<id>")
def progress(id: str) -> str:
    return _progress(_known(id))


@views.post("/changes/<id>/stop")
def stop(id: str) -> str:
    change = _known(id)
    change.is_stopped |= not change.ended.is_set()
    return _progress(change)


def _known(id: str) -> RequestedChange:
    return current_dashboard().changes.get(id) or abort(
        404,
        "This process of the server knows no such change. The counts and the server's log show how it went.",
    )


def _progress(change: RequestedChange) -> str:
    has_ended = change.ended.wait(deadline() - time.monotonic())
    return render_template("change.html", change=change, has_ended=has_ended)


def _count(deployment: Deployment, publish: Publish[Count], action: Action, wanted: Filter) -> Count:
    count = Count(time.time())

    def note_read() -> None:
        count.read += 1
        publish(count)

    deployment.warn, deployment.progress = count.warnings.append, calling(note_read)
    count.counts = dict(action.plan(deployment, dataclasses.replace(wanted, until=count.at), False).counts)
    return count
