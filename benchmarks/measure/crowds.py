"""The CPU time of a task, as workers and queues are added."""

import time

from benchmarks.measure import app
from benchmarks.measure.app import tally
from benchmarks.measure.meters import cpu_seconds, wait_until
from benchmarks.measure.worker import crew
from benchmarks.trial import Figures, Trial
from celery_hermes import delay_many

_GAP_SECONDS = 0.01


def one_worker(trial: Trial) -> Figures:
    return _measure(trial, workers=1, queues=1)


def many_workers(trial: Trial) -> Figures:
    return _measure(trial, workers=16, queues=1)


def many_queues(trial: Trial) -> Figures:
    return _measure(trial, workers=1, queues=500)


def _measure(trial: Trial, workers: int, queues: int) -> Figures:
    """A tenth of the tasks arrive one by one, and the others are a backlog."""
    names = [f"queue-{number}" for number in range(queues)]
    singles = trial.size // 10
    # What gossip costs grows with the square of the workers, whatever the broker.
    options = ["--concurrency=1", "--without-gossip", "--without-heartbeat", f"--queues={','.join(names)}"]
    with crew(trial, workers, options=options) as members:
        pids = [trial.redis_pid, *(pid for each in members for pid in each.pids)]
        warm_up = [names[number % queues] for number in range(max(queues, 8 * workers))]
        for number, queue in enumerate(warm_up):
            app.touch.apply_async((f"warm-{number}",), queue=queue)
        wait_until(lambda: len(list(trial.path("").glob("warm-*"))) == len(warm_up), "the first tasks")

        before = cpu_seconds(pids)
        for number in range(singles):
            app.mark.apply_async((number,), queue=names[number % queues])
            time.sleep(_GAP_SECONDS)
        wait_until(lambda: tally.arrived() == singles, "the single tasks")
        between = cpu_seconds(pids)

        for each in members:
            each.suspend()
        for offset, queue in enumerate(names):
            calls = ((number,) for number in range(singles + offset, trial.size, queues))
            delay_many(app.mark, calls, queue=queue)
        filled = cpu_seconds(pids)
        for each in members:
            each.resume()
        wait_until(tally.is_complete, "the backlog")
        after = cpu_seconds(pids)
    tally.check()
    return {
        "single_cpu": (between - before) / singles * 1e6,
        "backlog_cpu": (after - filled) / (trial.size - singles) * 1e6,
    }
