"""A hot key behind a Concurrency, and a Rate that several workers share."""

import bisect
import contextlib
import itertools
import os
import time
from collections.abc import Iterator

from benchmarks.measure import app
from benchmarks.measure.messages import QUEUE
from benchmarks.measure.meters import percentiles, wait_until
from benchmarks.measure.tally import Tally, time_arrivals
from benchmarks.measure.worker import Worker, crew
from benchmarks.trial import Figures, Trial
from celery_hermes import delay_many
from kombu_hermes.broker import Broker

_HOT = "hot"


def hot_key(trial: Trial) -> Figures:
    """One worker meets a key with no line, then with a short line, then with a long one."""
    app.enable(app.LIMITS)
    store, short = Broker(trial.url).store, max(trial.size // 50, 10)

    def block(name: str, count: int) -> Tally:
        tally = Tally(trial.path(name), count)
        delay_many(app.app.tasks["by_key"], ((_HOT, name, number) for number in range(count)))
        # Counting a long line is dear, so this asks seldom.
        wait_until(lambda: store.counts(QUEUE).blocked == count, "the line to form", pause=count / 25_000)
        return tally

    with Worker(trial, app.LIMITS, options=["--concurrency=2"]) as worker:
        worker.warm_up()
        with _holding(trial, "first"):
            _time_other_keys(trial, worker, "warm-up", 10)
            before = _beside(trial, worker, "beside-none")
            short_line = block("short", short)
        before |= _drain(short_line, short)
        short_line.check()
        with _holding(trial, "second"):
            long_line = block("long", trial.size)
            after = _beside(trial, worker, "beside-long")
        after |= _drain(long_line, short)
    counts = store.counts(QUEUE)
    long_line.check(still_queued=counts.blocked + counts.ready)
    return {f"short:{name}": value for name, value in before.items()} | {
        f"long:{name}": value for name, value in after.items()
    }


@contextlib.contextmanager
def _holding(trial: Trial, name: str) -> Iterator[None]:
    """A task holds the hot key's slot by reading a pipe, which takes no CPU time."""
    os.mkfifo(trial.path(name))
    app.app.tasks["hold"].delay(_HOT, name)
    with trial.path(name).open("wb"):
        yield


def _beside(trial: Trial, worker: Worker, name: str) -> Figures:
    """How soon another key's tasks start, and what the worker uses in between."""
    p50, _ = percentiles(_time_other_keys(trial, worker, name, max(trial.size // 500, 10)))
    return {"other_key": p50, "idle_cpu": worker.idle_cpu(max(trial.size / 10_000, 1))}


def _time_other_keys(trial: Trial, worker: Worker, name: str, count: int) -> list[float]:
    def send(number: int) -> None:
        app.app.tasks["by_key"].delay(f"other-{number}", name, number)

    return time_arrivals(Tally(trial.path(name), count), send, worker.wait_until)


def _drain(tally: Tally, count: int) -> Figures:
    """These tasks end at once, so the time between two starts is that which a freed slot takes to fill."""
    wait_until(lambda: tally.arrived() >= count, "the line to move")
    starts = sorted(filter(None, tally.times))[:count]
    _, p99 = percentiles([later - earlier for earlier, later in itertools.pairwise(starts)])
    return {"rate": (count - 1) / (starts[-1] - starts[0]), "freed_slot": p99}


def rate(trial: Trial) -> Figures:
    app.enable(app.LIMITS)
    with crew(trial, 3, app.LIMITS):
        delay_many(app.app.tasks["paced"], ((number,) for number in range(trial.size)))
        time.sleep((trial.size - 1) / app.PER_SECOND)
        wait_until(app.tally.is_complete, "every task")
    app.tally.check()
    starts = sorted(app.tally.times)
    measured = (len(starts) - 1) / (starts[-1] - starts[0])
    return {
        "rate": measured,
        "rate_error": abs(measured / app.PER_SECOND - 1) * 100,
        "burst": max(bisect.bisect_left(starts, start + 1) - at for at, start in enumerate(starts)),
    }
