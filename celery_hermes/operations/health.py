"""The probe: the store can be written, each queue has a worker that works, and nothing waits too long."""

import shlex
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from celery_hermes.operations.deployment import PROBE_PREFIX, Deployment
from celery_hermes.operations.status import QueueStatus, queue_statuses
from celery_hermes.operations.text import plural, span
from celery_hermes.operations.workers import registered_workers
from kombu_hermes.errors import NotSupported, StoreError
from kombu_hermes.stores.checks import Finding
from kombu_hermes.stores.values import FAILED_SUFFIX, Item

DEFAULT_MAX_WAIT = 300.0
#: A worker is suspected once it has left a free process unused for this long, while a message waited.
_STUCK_SECONDS = 10.0
#: Time for a sound worker to notice a queue that was just resumed or refilled, and to report that.
_SECOND_LOOK_SECONDS = 3.0


def check_health(
    deployment: Deployment, named: Sequence[str] = (), max_wait: float = DEFAULT_MAX_WAIT
) -> list[tuple[str, Finding]]:
    """Each check's name with each of its findings. Only a problem is a failure."""
    try:
        results = [("store", _write_to_store(deployment))]
        rows = queues_for_python(deployment, queue_statuses(deployment, named), named)
        workers = list(check_workers(deployment, rows, named, min(max_wait, _STUCK_SECONDS)))
    except StoreError as error:
        return [("store", Finding("problem", str(error), "Run: hermes doctor"))]
    results += [("workers", finding) for finding in workers or [Finding("ok")]]
    return results + [
        ("waiting", finding) for finding in list(check_waits(rows, max_wait)) or [Finding("ok")]
    ]


def is_healthy(results: Sequence[tuple[str, Finding]]) -> bool:
    return all(finding.level != "problem" for _, finding in results)


def queues_for_python(
    deployment: Deployment, rows: Sequence[QueueStatus], named: Sequence[str] = ()
) -> list[QueueStatus]:
    """Unless they were named, leave out the shadows' queues, and those that are not for Python workers."""
    fails_to_queue = deployment.broker.store.capabilities.fails_to_queue
    return [
        row
        for row in rows
        if named
        or not (
            row.is_forward_target or row.is_shadow or (fails_to_queue and row.queue.endswith(FAILED_SUFFIX))
        )
    ]


def check_workers(
    deployment: Deployment,
    rows: Sequence[QueueStatus],
    named: Sequence[str] = (),
    stuck_seconds: float = _STUCK_SECONDS,
) -> Iterator[Finding]:
    """Yield what is wrong. If a worker seems stuck, this takes a few seconds to make sure."""
    try:
        workers = registered_workers(deployment)
    except NotSupported:
        yield Finding("skipped", f"Workers cannot register on {deployment.broker.scheme}://.")
        return
    live = [each for each in workers if each["state"] not in ("lost", "stopping")]
    if not live:
        waiting = sum(row.ready for row in rows)
        detail = "No worker is running" + (f", with {plural(waiting)} ready." if waiting else ".")
        yield Finding("problem", detail + _lost(workers), "Start one: celery -A app worker")
        return
    expected = deployment.consumed_queues() if deployment.has_app else set()
    for row in rows:
        own = [each for each in workers if row.queue in each["queues"]]
        serving = [each for each in own if each in live]
        is_in_use = row.queue in expected and deployment.broker.store.exists(row.queue)
        if row.paused:
            continue
        if not serving and (named or row.ready or own or is_in_use):
            fix = f"Start one: celery -A app worker -Q {shlex.quote(row.queue)}"
            yield Finding("problem", f"No worker takes from {row.queue}.{_lost(own)}", fix)
        elif serving and all(each["state"] == "paused" for each in serving):
            yield Finding("warning", f"Every worker of {row.queue} is paused, by pause_when or the ledger.")
    yield from _confirm_stuck(deployment, _suspects(live, rows, stuck_seconds), stuck_seconds)


def _write_to_store(deployment: Deployment) -> Finding:
    """A message, since a full Redis still takes records. Its queue is one that nobody reads or lists."""
    store = deployment.broker.store
    store.probe()
    # On a store without records, a queue is a resource of the server's, which takes rights and time to make.
    if store.records is None:
        return Finding("ok", "It answers. A write is not tried on this transport.")
    queue = f"{PROBE_PREFIX}{uuid.uuid4().hex}"
    try:
        store.put(queue, Item(b"{}", time.time()))
    finally:
        store.delete(queue)
    return Finding("ok")


def _lost(workers: Sequence[dict[str, Any]]) -> str:
    last = max((each for each in workers if each["state"] == "lost"), key=_last_seen, default=None)
    return f" {last['name']} was last seen {span(time.time() - last['last_seen'])} ago." if last else ""


def _last_seen(worker: dict[str, Any]) -> float:
    return float(worker["last_seen"])


def _suspects(
    workers: Sequence[dict[str, Any]], rows: Sequence[QueueStatus], seconds: float
) -> dict[tuple[str, int], tuple[str, float]]:
    """For each worker with a free process that leaves work waiting: the queue, and how long it has idled."""
    waiting = [
        row.queue
        for row in rows
        if row.ready and not row.paused and (row.oldest_seconds is None or row.oldest_seconds >= seconds)
    ]
    return {
        (each["name"], each["pid"]): (queue, idle)
        for each in workers
        if each["state"] in ("idle", "busy") and each["busy"] < each["processes"]
        if (idle := each["last_seen"] - each["last_active"]) >= seconds
        for queue in waiting
        if queue in each["queues"]
    }


def _confirm_stuck(
    deployment: Deployment, suspects: dict[tuple[str, int], tuple[str, float]], seconds: float
) -> Iterator[Finding]:
    if not suspects:
        return
    time.sleep(_SECOND_LOOK_SECONDS)
    rows = queue_statuses(deployment, [queue for queue, _ in suspects.values()])
    # A worker that has taken anything since the first look is not stuck, however small max_wait is.
    again = _suspects(registered_workers(deployment), rows, seconds)
    for (name, pid), (queue, idle) in again.items():
        if (name, pid) in suspects and idle >= max(suspects[name, pid][1], _SECOND_LOOK_SECONDS):
            yield Finding(
                "problem",
                f"{name} is stuck: it has a free process and {queue} has ready messages, "
                f"but it has taken nothing for {span(idle)}.",
                f"Read its log, and restart it. Its process id is {pid}.",
            )


def check_waits(rows: Sequence[QueueStatus], max_wait: float = DEFAULT_MAX_WAIT) -> Iterator[Finding]:
    for row in rows:
        if row.paused:
            yield Finding(
                "warning", f"{row.queue} is paused.", f"Run: hermes resume {shlex.quote(row.queue)}"
            )
        elif row.ready and row.oldest_seconds is None:
            yield Finding(
                "skipped", f"The store does not tell how long the messages of {row.queue} have waited."
            )
        elif row.oldest_seconds is not None and row.oldest_seconds > max_wait:
            yield Finding(
                "problem",
                f"A message in {row.queue} has waited {span(row.oldest_seconds)}, over {span(max_wait)}.",
                "Check that its workers are running, and add more if they cannot keep up.",
            )
