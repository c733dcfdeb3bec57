"""The speed of a Celery worker."""

import contextlib
import json
import sqlite3
import statistics
import time
import uuid
from collections.abc import Callable
from typing import Any

import redis
from celery import chord

from benchmarks.contenders import NO_BROKER, STOCK
from benchmarks.measure import app
from benchmarks.measure.app import tally
from benchmarks.measure.messages import QUEUE, check_empty
from benchmarks.measure.meters import Invalid, percentiles
from benchmarks.measure.tally import time_arrivals, time_work
from benchmarks.measure.worker import Worker
from benchmarks.trial import Figures, Trial
from kombu_hermes import Emitter

_SHARED_QUEUE = "hermes"


def throughput(trial: Trial) -> Figures:
    if trial.broker != NO_BROKER:  # That one's worker fills its own memory.
        app.fill()
    return _work_off(trial)


def handled(trial: Trial) -> Figures:
    with Emitter(trial.url) as emitter:
        for number in range(trial.size):
            emitter.emit(app.HANDLED_TYPE, {"number": number})
    figures = _work_off(trial, app.HANDLER)
    if trial.contender.ledger:
        with contextlib.closing(sqlite3.connect(trial.path("ledger.db"))) as ledger:
            (ended,) = ledger.execute("SELECT COUNT(*) FROM jobs WHERE end_at IS NOT NULL").fetchone()
        if ended != trial.size:
            raise Invalid(f"The ledger shows {ended} of {trial.size} jobs as ended")
    return figures


def _work_off(trial: Trial, feature: str = "") -> Figures:
    with Worker(trial, feature) as worker:
        figures = time_work(tally, [trial.redis_pid, *worker.pids], worker.wait_until)
    tally.check()
    check_empty(trial)
    return figures


def latency(trial: Trial) -> Figures:
    return _time_arrivals(trial, app.mark.delay)


def bare_latency(trial: Trial) -> Figures:
    """Each broker is given a message that is ready-made in its own format, by one command."""
    client: Any = redis.Redis("127.0.0.1", trial.redis_port or 0)
    if trial.broker == STOCK:
        for number in range(trial.size):
            app.mark.delay(number)
        bodies = client.rpop(QUEUE, trial.size)
        return _time_arrivals(trial, lambda number: client.lpush(QUEUE, bodies[number]))
    client.ping()
    bodies = [_as_php_writes("mark", {"number": number}) for number in range(trial.size)]
    return _time_arrivals(trial, lambda number: client.sadd(_SHARED_QUEUE, bodies[number]), app.HANDLER)


def _as_php_writes(type: str, payload: object) -> str:
    message = {"id": str(uuid.uuid4()), "type": type, "created": time.time(), "payload": payload}
    return json.dumps({"message": message | {"execute_at": None, "retries": 0}})


def _time_arrivals(trial: Trial, send: Callable[[int], object], feature: str = "") -> Figures:
    with Worker(trial, feature) as worker:
        worker.warm_up()
        p50, p99 = percentiles(time_arrivals(tally, send, worker.wait_until))
        worker.kill()
    return {"p50": p50, "p99": p99}


def results(trial: Trial) -> Figures:
    def one_task(number: int) -> bool:
        return bool(app.echo.delay(number).get(timeout=60) == number)

    def one_chord(number: int) -> bool:
        values = [number + offset for offset in range(4)]
        return bool(chord([app.echo.s(value) for value in values])(app.echo.s()).get(timeout=60) == values)

    app.enable(app.RESULTS)
    with Worker(trial, app.RESULTS):
        return {
            "round_trip": _median_wait(one_task, trial.size),
            "chord": _median_wait(one_chord, trial.size),
        }


def _median_wait(call: Callable[[int], bool], count: int) -> float:
    waits = []
    for number in range(-5, count):  # The first five warm up.
        started = time.monotonic()
        if not call(number):
            raise Invalid("A result was wrong")
        waits.append(time.monotonic() - started)
    return statistics.median(waits[-count:]) * 1000
