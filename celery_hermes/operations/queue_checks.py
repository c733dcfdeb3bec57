"""Checks for every store: what waits, and whether anybody will take it."""

import itertools
import shlex
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.health import check_workers, queues_for_python
from celery_hermes.operations.messages import InspectedMessage
from celery_hermes.operations.status import QueueStatus, queue_statuses
from celery_hermes.operations.text import plural, span
from celery_hermes.operations.workers import registered_workers
from kombu_hermes.stores.checks import SAMPLE, Checks, Finding
from kombu_hermes.stores.values import State, failed_queue

Statuses = Callable[[], list[QueueStatus]]

_STRANDED_AFTER = 3600
_UNDRAINED_AFTER = 60
_NO_APP = Finding("skipped", "Give -A to check this.")


def checks(deployment: Deployment, beside_status: bool) -> Checks:
    statuses = cache(partial(queue_statuses, deployment))  # Counting a long queue can take seconds.
    found: Checks = {
        "workers": partial(_workers, deployment, statuses),
        "consumers": partial(_consumers, deployment, statuses),
        "handlers": partial(_handlers, deployment),
        "backlog": partial(_stranded if beside_status else _backlog, deployment, statuses),
        "acks": partial(_acks, deployment),
    }
    if deployment.forward_queues():
        found["forwarding"] = partial(_forwarding, statuses)
    return found


def _sample(deployment: Deployment, queue: str, state: State) -> Iterator[InspectedMessage]:
    return (
        InspectedMessage(deployment.broker, each)
        for each in itertools.islice(deployment.broker.browser.scan(queue, state), SAMPLE)
    )


def _workers(deployment: Deployment, statuses: Statuses) -> Iterator[Finding]:
    """Only a warning here: the doctor is also run before the first worker starts."""
    for finding in check_workers(deployment, queues_for_python(deployment, statuses())):
        yield finding._replace(level="warning") if finding.level == "problem" else finding


def _consumers(deployment: Deployment, statuses: Statuses) -> Iterator[Finding]:
    if not deployment.has_app:
        yield _NO_APP
        return
    taken = deployment.consumed_queues()
    if deployment.broker.store.records:
        taken.update(*(each["queues"] for each in registered_workers(deployment) if each["state"] != "lost"))
    others = "PHP or another app" if deployment.may_share_with_php else "another app"
    for row in statuses():
        is_expected = row.queue in taken or row.is_forward_target or row.is_shadow
        if not is_expected and (waiting := row.ready + row.delayed):
            if row.priority is not None and not deployment.hermes:
                setting = "add Hermes(app)"
            else:
                setting = f"list it in {'priorities or ' if deployment.may_share_with_php else ''}task_queues"
            yield Finding(
                "warning",
                f"{row.queue} holds {plural(waiting)}, and this app does not consume it by default.",
                f"Unless {others} does: {setting}, or start a worker with -Q {shlex.quote(row.queue)}.",
            )


def _forwarding(statuses: Statuses) -> Iterator[Finding]:
    for row in statuses():
        if not (row.is_forward_target and row.ready):
            continue
        fix = f"Check that PHP's workers are running, and that they read {row.queue}."
        start = f"{row.queue} holds {plural(row.ready, 'forwarded message')}"
        if row.oldest_seconds is None and not row.in_flight:
            yield Finding("warning", f"{start}, and none is known to be running.", fix)
        elif row.oldest_seconds is not None and row.oldest_seconds > _UNDRAINED_AFTER:
            waited = span(row.oldest_seconds)
            yield Finding("warning", f"{start}, and nobody has taken one that is {waited} old.", fix)


def _acks(deployment: Deployment) -> Iterator[Finding]:
    if not deployment.has_app:
        yield _NO_APP
        return
    app = deployment.loaded_app()
    early = sorted(
        name for name, task in app.tasks.items() if not (task.acks_late or name.startswith("celery."))
    )
    is_chosen = any(name.lower().endswith("acks_late") for name in app.conf.table(with_defaults=False))
    if early and not is_chosen:
        names = ", ".join(early[:3]) + (f" and {len(early) - 3:,} more" if len(early) > 3 else "")
        yield Finding(
            "warning",
            f"Tasks are acked before they run, so a worker that is killed loses them: {names}.",
            "If they are safe to run twice, set task_acks_late = True and task_reject_on_worker_lost = True. "
            "If not, set task_acks_late = False to say so.",
        )


def _handlers(deployment: Deployment) -> Iterator[Finding]:
    if not deployment.has_app:
        yield _NO_APP
        return
    consumed, forwards = deployment.consumed_queues(), bool(deployment.forward_queues())
    advice = "Import the modules that define these tasks, or cancel the messages."
    if deployment.may_share_with_php:
        advice = "Add handlers, or pass them to PHP with Hermes(app, forward_to=...)."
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
                f"{advice} See: hermes types",
            )


def _backlog(deployment: Deployment, statuses: Statuses) -> Iterator[Finding]:
    store = deployment.broker.store
    for queue in sorted(row.queue for row in statuses() if row.paused):
        yield Finding("warning", f"{queue} is paused.", f"Run: hermes resume {shlex.quote(queue)}")
    for row in statuses():
        queue, only = row.queue, f"--queue {shlex.quote(row.queue)}"
        if (failed := row.failed) and not row.is_shadow:
            advice = f"Run: hermes failures {only}. Then replay or cancel them."
            if store.capabilities.fails_to_queue:
                source, target = shlex.quote(failed_queue(queue)), shlex.quote(queue)
                advice = f"To retry: hermes move --queue {source} --to-queue {target}"
            yield Finding("warning", f"{queue} has {plural(failed, 'failed message')}.", advice)
    yield from _stranded(deployment, statuses)


def _stranded(deployment: Deployment, statuses: Statuses) -> Iterator[Finding]:
    now = time.time()
    for row in statuses() if deployment.broker.store.browser else ():
        sample = _sample(deployment, row.queue, State.DELAYED)
        due = min((inspected.due or now for inspected in sample), default=now)
        if now - due > _STRANDED_AFTER:
            yield Finding(
                "warning",
                f"{row.queue} has delayed messages that fell due {span(now - due)} ago. "
                "The first Python worker to start will run them.",
                f"Run: hermes types --queue {shlex.quote(row.queue)} --overdue. "
                "Then cancel those that must not run.",
            )
