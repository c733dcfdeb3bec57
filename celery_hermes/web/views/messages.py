"""The search for messages, and one message."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from flask import Blueprint, render_template, request

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.errors import OperationError
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.messages import InspectedMessage
from celery_hermes.operations.preview import argument_names, preview
from celery_hermes.operations.results import read_result
from celery_hermes.web import scans
from celery_hermes.web.changes import log_change
from celery_hermes.web.dashboard import current_dashboard, wait
from celery_hermes.web.query import PageQuery, whole_number
from celery_hermes.web.readings import Publish, Reading
from celery_hermes.web.scans import BoundedSearch, Listing, Scan
from celery_hermes.web.security import visitor
from celery_hermes.web.views.overview import ask_for_queues
from kombu_hermes.stores.values import State

views = Blueprint("messages", __name__)

_PAGE_SIZE = 50
_LONGEST_BODY = 5000


@dataclass(frozen=True)
class Page:
    """One page of a listing."""

    rows: list[dict[str, Any]]
    number: int
    last: int
    listed: int


def page_of(reading: Reading[Scan[Listing]]) -> Page:
    rows = reading.value.found.rows if reading.value else []
    last = max(math.ceil(len(rows) / _PAGE_SIZE), 1)
    number = min(whole_number("page", request.args.get("page")) or 1, last)
    return Page(rows[(number - 1) * _PAGE_SIZE : number * _PAGE_SIZE], number, last, len(rows))


@views.get("/messages")
def page() -> str:
    dashboard = current_dashboard()
    if not dashboard.transport.can_browse:
        return render_template("unbrowsable.html", title="Messages", queues=wait(ask_for_queues()))
    query = PageQuery(request.args, ["page"])
    names = dashboard.ask("names", _queue_names)
    read = partial(scans.list_messages, wanted=query.to_filter(scans.READING_ORDER))
    reading = wait(dashboard.ask_in_parts(("messages", query.key), read))
    return render_template(
        "messages.html",
        reading=reading,
        query=query,
        page=page_of(reading),
        queue_names=list(dict.fromkeys([*(wait(names).value or ()), *query.values.get("queue", ())])),
        states=[each.value for each in State if each is not State.BLOCKED or dashboard.transport.has_lines],
    )


@views.get("/messages/<key>")
def message(key: str) -> tuple[str, int]:
    """``state`` says where to look first. The message may have moved on since it was listed."""
    queue, state, reveal = (
        request.args.get("queue"),
        request.args.get("state"),
        request.args.get("reveal") == "1",
    )
    states = sorted(scans.READING_ORDER, key=lambda each: each.value != state)
    wanted = Filter([queue] if queue else [], states, keys=[key], limit=1)
    reading = wait(
        current_dashboard().ask_in_parts(
            ("message", key, queue, reveal), partial(_find, wanted=wanted, reveal=reveal)
        )
    )
    found = reading.value and reading.value.found
    if found and reveal:
        log_change(visitor(), f"hidden values of the message {found['id']!r} were shown")
    page = render_template("message.html", reading=reading, message=found, reveal=reveal)
    return page, 200 if found or reading.is_partial else 404


def _queue_names(deployment: Deployment) -> list[str]:
    return [*deployment.queues(with_shadows=True), *deployment.forward_queues()]


def _find(
    deployment: Deployment, publish: Publish[Scan[dict[str, Any]]], wanted: Filter, reveal: bool
) -> Scan[dict[str, Any]]:
    details: dict[str, Any] = {}
    search = BoundedSearch(deployment, wanted, details.copy, publish)
    for inspected in search.matches():
        details.update(_details(deployment, inspected, reveal))
    return search.result()


def _details(deployment: Deployment, inspected: InspectedMessage, reveal: bool) -> dict[str, Any]:
    message, stored = inspected.message, inspected.stored
    details = scans.summary_of(deployment, inspected) | scans.failure_of(inspected)
    details |= {"bytes": len(stored.body), "group": inspected.group}
    if message is None:
        # Without keys there is no telling which parts are secret, so all of it is hidden until asked for.
        body = stored.body[:_LONGEST_BODY].decode(errors="backslashreplace")
        return details | {"body": body if reveal else None, "is_body_cut": len(stored.body) > _LONGEST_BODY}
    names = argument_names(deployment.known_tasks.get(message.type))
    details["payload"] = preview(message.payload, reveal=reveal, argument_names=names)
    details["context"] = preview(inspected.context, reveal=reveal) if inspected.context else None
    try:
        if result := read_result(deployment, message.id):
            details |= {"status": result["status"], "result": preview(result["result"], reveal=reveal)}
    except OperationError as error:
        details["result_note"] = str(error)
    return details
