"""What the templates use to write values and links."""

import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from flask import request, url_for
from jinja2 import Environment
from markupsafe import Markup, escape

from celery_hermes.operations.text import fine_span, moment, plural, printable, span
from celery_hermes.shadow import SHADOW_QUEUE, WITHHELD_QUEUE

_UNKNOWN = "–"
_TRACEBACK_HEADING = "Traceback (most recent call last):\n"
_WORKER_FRAME = re.compile(r'  File "[^"\n]*[/\\](?:celery[/\\]app|celery_hermes)[/\\].*\n(?:    .*\n)*')


def link(endpoint: str, query: Mapping[str, Any] | None = None, **parts: Any) -> str:
    """``parts`` fill the route's path. In ``query``, a list repeats its name and None leaves it out."""
    return with_query(url_for(endpoint, **parts), query or {})


def link_here(but: str = "") -> str:
    """This request's address, without the parameter ``but``."""
    path = (
        url_for(request.endpoint, **request.view_args or {}) if request.endpoint else url_for("overview.page")
    )
    return with_query(path, {name: values for name, values in request.args.lists() if name != but})


def with_query(path: str, query: Mapping[str, Any]) -> str:
    text = urlencode({name: value for name, value in query.items() if value}, doseq=True, errors="replace")
    return f"{path}?{text}" if text else path


def install(environment: Environment) -> None:
    environment.finalize = _visible
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.globals.update(link=link, link_here=link_here, now=time.time)
    environment.globals.update(SHADOW_QUEUE=SHADOW_QUEUE, WITHHELD_QUEUE=WITHHELD_QUEUE)
    environment.filters.update(
        number=lambda value: _UNKNOWN if value is None else f"{value:,}",
        span=lambda seconds: _UNKNOWN if seconds is None else span(seconds),
        fine_span=lambda seconds: _UNKNOWN if seconds is None else fine_span(seconds),
        moment=lambda seconds: moment(seconds, time.time()),
        relative=_relative,
        plural=plural,
        exact=_exact,
        split_traceback=_split_traceback,
    )


def _visible(value: Any) -> Any:
    """Escaping keeps text from being markup. This also spells out what would hide or reorder it."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(printable, value.split("\n")))
    return value


def _exact(text: str) -> Markup:
    """For a form's value, which must come back as it went."""
    return escape(text.encode(errors="replace").decode())


def _split_traceback(text: str) -> tuple[str, str]:
    """The frames by which the worker reached the task's code, and the traceback without them."""
    start = end = len(_TRACEBACK_HEADING)
    while frame := _WORKER_FRAME.match(text, end):
        end = frame.end()
    if not (text.startswith(_TRACEBACK_HEADING) and text.startswith("  File ", end)):
        return "", text
    return text[start:end], text[:start] + text[end:]


def _relative(seconds: float | None) -> str:
    if seconds is None:
        return _UNKNOWN
    ahead = seconds - time.time()
    return f"in {span(ahead)}" if ahead >= 1 else "just now" if ahead > -1 else f"{span(-ahead)} ago"
