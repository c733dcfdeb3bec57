"""A deep queue."""

import math
import os
import time
import uuid

from benchmarks.measure import app, messages
from benchmarks.measure.app import tally
from benchmarks.measure.messages import QUEUE
from benchmarks.measure.meters import Cost, Invalid
from benchmarks.measure.worker import Worker
from benchmarks.trial import Figures, Trial
from kombu_hermes.stores.filesystem import index, names

_PINGS = 20
_LINKS_TO_A_FILE = 1000


def drain(trial: Trial) -> Figures:
    _fill(trial)
    return _drain(trial)


def flush_then_drain(trial: Trial) -> Figures:
    """A deep backlog is old enough to have reached the disk, which can make deleting dearer."""
    _fill(trial)
    os.sync()
    return _drain(trial)


def work_then_drain(trial: Trial) -> Figures:
    _fill(trial, distinct=index.CAPACITY + trial.size // 20)
    os.sync()
    waits: list[float] = []
    with Worker(trial) as worker:

        def ping() -> bool:
            started = time.monotonic()
            if not app.app.control.ping(timeout=60, limit=1):
                raise Invalid("The worker did not answer a ping")
            waits.append(time.monotonic() - started)
            return len(waits) >= min(_PINGS, trial.size // 2500) and tally.arrived() >= trial.size // 500

        # From its start, while it lists the directory, until it has been running tasks for a while.
        worker.wait_until(ping, "the worker to run tasks")
        memory = worker.peak_megabytes()
    return _drain(trial) | {"memory": memory, "control": max(waits) * 1000}


def _drain(trial: Trial) -> Figures:
    """Take as many as one listing serves, so that its time is shared out as in a drain to the end."""
    count = min(trial.size - tally.arrived(), index.CAPACITY)
    if not count:
        raise Invalid("The worker left nothing to drain")
    cost = Cost()
    with messages.connect(trial) as connection:
        messages.warm_up(trial, connection)
        with cost.timing(trial):
            messages.consume(connection, QUEUE, count, tally, lambda body: int(body[0][0]))
    with messages.connect(trial) as connection:
        tally.check(still_queued=connection.default_channel.queue_declare(QUEUE).message_count)
    return cost.per(count)


def _fill(trial: Trial, distinct: float = math.inf) -> None:
    """Past ``distinct``, most messages are hard links, which are far quicker to make and to delete.

    Those are listed and never read. If one were, the tally would show a repeat.
    """
    if trial.broker != "hermes":
        app.fill()
        return
    # Celery would take minutes over a million, so it writes one task, and that is copied.
    placeholder = "the task's number"
    task_id = app.mark.delay(placeholder).id.encode()
    (original,) = trial.path(f"disk/{QUEUE}/new").iterdir()
    template, directory = original.read_bytes(), f"{original.parent}/"
    original.unlink()
    head, tail = template.split(f'"{placeholder}"'.encode())
    written = ""
    for number in range(trial.size):
        path = directory + names.message_name(time.time())
        if number > distinct and number % _LINKS_TO_A_FILE:
            os.link(written, path)
            continue
        written = path
        body = (b"%b%d%b" % (head, number, tail)).replace(task_id, str(uuid.uuid4()).encode())
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        os.write(descriptor, body)
        os.close(descriptor)
