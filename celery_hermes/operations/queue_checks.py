"""Checks for every store: what waits, and whether anybody will take it."""

import itertools
import shlex
import time
from collections.abc import Iterator, Mapping
from functools import partial

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.messages import InspectedMessage
from celery_hermes.operations.text import plural, span
from kombu_hermes.stores.base import PAUSED
from kombu_hermes.stores.checks import SAMPLE, Checks, Finding
from kombu_hermes.stores.values import State, failed_queue

_STRANDED_AFTER = 3600
_NO_APP = Finding("skipped", "Give -A to check this.")


def checks(deployment: Deployment) -> Checks:
    return {
        "consumers": partial(_consumers, deployment),
        "handlers": partial(_handlers, deployment),
        "backlog": partial(_backlog, deployment),
    }


def _consumed(deployment: Deployment) -> set[str]:
    """What a worker takes from when it is given no -Q."""
    return {
        *(deployment.broker.options.shared_queues() if deployment.hermes else ()),
        *deployment.app.amqp.queues,
    }


def _forwarded(deployment: Deployment) -> set[str]:
    forward_to = deployment.hermes and deployment.hermes.forward_to
    if isinstance(forward_to, Mapping):
        return set(forward_to.values())
    return {forward_to} if forward_to else set()


def _sample(deployment: Deployment, queue: str, state: State) -> Iterator[InspectedMessage]:
    return (
        InspectedMessage(deployment.broker, each)
        for each in itertools.islice(deployment.broker.browser.scan(queue, state), SAMPLE)
    )


def _consumers(deployment: Deployment) -> Iterator[Finding]:
    if not deployment.has_app:
        yield _NO_APP
        return
    taken = _consumed(deployment) | _forwarded(deployment)
    for queue in deployment.queues():
        counts = deployment.broker.store.counts(queue)
        if queue not in taken and (waiting := counts.ready + counts.delayed):
            is_shared = deployment.broker.options.priority_of(queue) is not None
            setting = (
                "add Hermes(app)"
                if is_shared and not deployment.hermes
                else "list it in priorities or task_queues"
            )
            yield Finding(
                "warning",
                f"{queue} holds {plural(waiting)}, and this app does not consume it by default.",
                f"Unless PHP or another app does: {setting}, or start a worker with -Q {shlex.quote(queue)}.",
            )


def _handlers(deployment: Deployment) -> Iterator[Finding]:
    if not deployment.has_app:
        yield _NO_APP
        return
    consumed, forwards = _consumed(deployment), bool(_forwarded(deployment))
    for queue in deployment.queues():
        if queue not in consumed or (forwards and deployment.broker.options.priority_of(queue) is not None):
            continue
        waiting = itertools.chain(
            _sample(deployment, queue, State.READY), _sample(deployment, queue, State.DELAYED)
        )
        types = {inspected.message.type for inspected in waiting if inspected.message}
        if strangers := sorted(type[:100] for type in types if not deployment.handles(type)):
            yield Finding(
                "warning",
                f"{queue} holds types with no handler here, which a worker will fail: "
                + ", ".join(strangers[:5]),
                "Add handlers, or pass them to PHP with Hermes(app, forward_to=...). See: hermes types",
            )


def _backlog(deployment: Deployment) -> Iterator[Finding]:
    store, now = deployment.broker.store, time.time()
    for queue in sorted(store.records.all(PAUSED) if store.records else ()):
        yield Finding("warning", f"{queue} is paused.", f"Run: hermes resume {shlex.quote(queue)}")
    for queue in deployment.queues():
        only = f"--queue {shlex.quote(queue)}"
        if failed := store.counts(queue).failed:
            advice = f"Run: hermes list {only} --state failed. Then replay or cancel them."
            if store.capabilities.fails_to_queue:
                source, target = shlex.quote(failed_queue(queue)), shlex.quote(queue)
                advice = f"To retry: hermes move --queue {source} --to-queue {target}"
            yield Finding("warning", f"{queue} has {plural(failed, 'failed message')}.", advice)
        if store.browser:
            due = min(
                (inspected.due or now for inspected in _sample(deployment, queue, State.DELAYED)), default=now
            )
            if now - due > _STRANDED_AFTER:
                yield Finding(
                    "warning",
                    f"{queue} has delayed messages that fell due {span(now - due)} ago. "
                    "The first Python worker to start will run them.",
                    f"Run: hermes types {only} --overdue. Then cancel those that must not run.",
                )
