"""Failed messages: the groups, and one group."""

from functools import partial

from flask import Blueprint, render_template, request

from celery_hermes.web import scans
from celery_hermes.web.dashboard import current_dashboard, wait
from celery_hermes.web.query import PageQuery
from celery_hermes.web.views.messages import page_of
from celery_hermes.web.views.overview import ask_for_queues, ask_for_shadows
from kombu_hermes.stores.values import State

views = Blueprint("failures", __name__)


@views.get("/failures")
def page() -> str:
    if not current_dashboard().transport.can_browse:
        return render_template("unbrowsable.html", title="Failures", queues=wait(ask_for_queues()))
    query = PageQuery(request.args)
    read = partial(scans.group_failures, wanted=query.to_filter([State.FAILED]))
    asked_shadows = ask_for_shadows()
    reading, shadows = (
        wait(current_dashboard().ask_in_parts(("failures", query.key), read)),
        wait(asked_shadows).value,
    )
    return render_template(
        "failures.html", reading=reading, query=query, shadows=shadows, most=scans.MOST_GROUPS
    )


@views.get("/failures/<group>")
def group(group: str) -> str:
    given = PageQuery(request.args, ["page"])
    query = given.narrowed(group=group, state=State.FAILED.value)
    read = partial(scans.list_messages, wanted=query.to_filter([State.FAILED]), count_all=True)
    reading = wait(current_dashboard().ask_in_parts(("group", query.key), read))
    return render_template("group.html", reading=reading, query=query, given=given, page=page_of(reading))
