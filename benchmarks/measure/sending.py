"""Sending Celery tasks, with no worker running."""

from collections.abc import Callable

from benchmarks.contenders import NO_BROKER
from benchmarks.measure import app, messages, no_broker
from benchmarks.measure.app import tally
from benchmarks.measure.messages import QUEUE
from benchmarks.measure.meters import Cost
from benchmarks.trial import Figures, Trial
from celery_hermes import delay_many


def loop(trial: Trial) -> Figures:
    def send(count: int) -> None:
        for number in range(count):
            app.mark.delay(number)

    return _time_sending(trial, send)


def many(trial: Trial) -> Figures:
    return _time_sending(trial, lambda count: delay_many(app.mark, ((number,) for number in range(count))))


def _time_sending(trial: Trial, send: Callable[[int], object]) -> Figures:
    send(50)
    no_broker.waiting.clear()
    app.app.control.purge()
    cost = Cost()
    with cost.timing(trial):
        send(trial.size)
    if trial.broker == NO_BROKER:
        tally.check(still_queued=len(no_broker.waiting))
    else:
        with messages.connect(trial) as connection:
            messages.consume(connection, QUEUE, trial.size, tally, lambda body: int(body[0][0]))
        tally.check()
        messages.check_empty(trial)
    return cost.per(trial.size)
