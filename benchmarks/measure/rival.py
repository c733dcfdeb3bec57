"""Huey on SQLite, which a user who wants no broker would pick in place of Celery."""

import subprocess
import sys

import psutil

from benchmarks.measure import huey_app
from benchmarks.measure.huey_app import huey, mark, tally
from benchmarks.measure.meters import Cost, Invalid, wait_until
from benchmarks.measure.tally import time_work
from benchmarks.trial import Figures, Trial

_PROCESSES = 2


def send(trial: Trial) -> Figures:
    mark(0)
    huey.flush()
    cost = Cost()
    with cost.timing(trial):
        for number in range(trial.size):
            mark(number)
    while task := huey.dequeue():
        tally.mark(*task.args)
    tally.check()
    return cost.per(trial.size)


def run(trial: Trial) -> Figures:
    for number in range(trial.size):
        mark(number)
    command = [sys.executable, "-m", "huey.bin.huey_consumer", f"{huey_app.__name__}.huey", "--quiet"]
    consumer = subprocess.Popen([*command, "--workers", str(_PROCESSES), "--worker-type", "process"])

    def have_started() -> bool:
        if consumer.poll() is not None:
            raise Invalid(f"Huey's consumer ended with status {consumer.returncode}")
        return len(list(trial.path("").glob("ready-*"))) >= _PROCESSES

    wait_until(have_started, "Huey's consumer to start")
    pids = [consumer.pid, *(each.pid for each in psutil.Process(consumer.pid).children(recursive=True))]
    figures = time_work(tally, pids, wait_until)
    tally.check(still_queued=huey.pending_count())
    return figures  # The runner ends the consumer.
