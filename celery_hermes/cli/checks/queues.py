"""Checks for every store: what waits, and whether anybody will take it."""

import itertools
import shlex
import time
from collections.abc import Iterator, Mapping
from functools import partial

from celery_hermes.cli.checks import SAMPLE, Checks, Finding
from celery_hermes.cli.found import Found
from celery_hermes.cli.site import Site
from celery_hermes.cli.text import plural, span
from kombu_hermes.broker import PAUSED
from kombu_hermes.stores.values import State

_STRANDED_AFTER = 3600
_NO_APP = Finding("skipped", "Give -A to check this.")


def checks(site: Site) -> Checks:
    return {
        "consumers": partial(_consumers, site),
        "handlers": partial(_handlers, site),
        "backlog": partial(_backlog, site),
    }


def _consumed(site: Site) -> set[str]:
    """What a worker takes from when it is given no -Q."""
    return {*(site.broker.options.shared_queues() if site.hermes else ()), *site.app.amqp.queues}


def _forwarded(site: Site) -> set[str]:
    forward_to = site.hermes and site.hermes.forward_to
    if isinstance(forward_to, Mapping):
        return set(forward_to.values())
    return {forward_to} if forward_to else set()


def _sample(site: Site, queue: str, state: State) -> Iterator[Found]:
    return (
        Found(site.broker, each) for each in itertools.islice(site.broker.browser.scan(queue, state), SAMPLE)
    )


def _consumers(site: Site) -> Iterator[Finding]:
    if not site.has_app:
        yield _NO_APP
        return
    taken = _consumed(site) | _forwarded(site)
    for queue in site.queues():
        counts = site.broker.store.counts(queue)
        if queue not in taken and (waiting := counts.ready + counts.delayed):
            is_shared = site.broker.options.priority_of(queue) is not None
            setting = (
                "add Hermes(app)" if is_shared and not site.hermes else "list it in priorities or task_queues"
            )
            yield Finding(
                "warning",
                f"{queue} holds {plural(waiting)}, and this app does not consume it by default.",
                f"Unless PHP or another app does: {setting}, or start a worker with -Q {shlex.quote(queue)}.",
            )


def _handlers(site: Site) -> Iterator[Finding]:
    if not site.has_app:
        yield _NO_APP
        return
    consumed, forwards = _consumed(site), bool(_forwarded(site))
    for queue in site.queues():
        if queue not in consumed or (forwards and site.broker.options.priority_of(queue) is not None):
            continue
        waiting = itertools.chain(_sample(site, queue, State.READY), _sample(site, queue, State.DELAYED))
        types = {found.message.type for found in waiting if found.message}
        if strangers := sorted(type[:100] for type in types if not site.handles(type)):
            yield Finding(
                "warning",
                f"{queue} holds types with no handler here, which a worker will fail: "
                + ", ".join(strangers[:5]),
                "Add handlers, or pass them to PHP with Hermes(app, forward_to=...). See: hermes types",
            )


def _backlog(site: Site) -> Iterator[Finding]:
    store, now = site.broker.store, time.time()
    for queue in sorted(store.records.all(PAUSED) if store.records else ()):
        yield Finding("warning", f"{queue} is paused.", f"Run: hermes resume {shlex.quote(queue)}")
    for queue in site.queues():
        only = f"--queue {shlex.quote(queue)}"
        if failed := store.counts(queue).failed:
            advice = f"Run: hermes list {only} --state failed. Then replay or cancel them."
            yield Finding(
                "warning",
                f"{queue} has {plural(failed, 'failed message')}.",
                advice
                if store.browser
                else f"To retry: hermes move {only}-failed --to-queue {shlex.quote(queue)}",
            )
        if store.browser:
            due = min((found.due or now for found in _sample(site, queue, State.DELAYED)), default=now)
            if now - due > _STRANDED_AFTER:
                yield Finding(
                    "warning",
                    f"{queue} has delayed messages that fell due {span(now - due)} ago. "
                    "The first Python worker to start will run them.",
                    f"Run: hermes types {only} --overdue. Then cancel those that must not run.",
                )
