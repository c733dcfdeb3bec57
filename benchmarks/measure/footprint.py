"""What a worker costs while it waits."""

from typing import Any

import redis

from benchmarks.contenders import STOCK
from benchmarks.measure import app
from benchmarks.measure.messages import QUEUE
from benchmarks.measure.meters import Invalid
from benchmarks.measure.worker import Worker
from benchmarks.trial import Figures, Trial
from celery_hermes import delay_many
from kombu_hermes.broker import Broker

_COUNTDOWN = 1800  # Within the visibility timeout of redis://, which would otherwise deliver each again.


def idle(trial: Trial) -> Figures:
    with Worker(trial) as worker:
        worker.warm_up()
        idle_cpu = worker.idle_cpu(trial.size)
        worker.catch_up("alive")
        figures = {"idle_cpu": idle_cpu, "memory": worker.peak_megabytes()}
        worker.kill()
    return figures


def delayed(trial: Trial) -> Figures:
    with Worker(trial) as worker:
        worker.warm_up()
        before = worker.megabytes()
        delay_many(app.mark, ((number,) for number in range(trial.size)), countdown=_COUNTDOWN)
        worker.catch_up("last")
        growth = worker.megabytes() - before
        worker.wait_until(lambda: _count_waiting(trial) <= trial.size, "the last ack")
        if app.tally.arrived():
            raise Invalid("A delayed task ran early")
        app.tally.check(still_queued=_count_waiting(trial))
        worker.kill()  # redis:// would spend longer on giving them back than on the trial.
    return {"growth": growth}


def _count_waiting(trial: Trial) -> int:
    if trial.url.startswith("hermes"):
        return Broker(trial.url).store.counts(QUEUE).delayed
    client: Any = redis.Redis("127.0.0.1", trial.redis_port or 0)
    return int(client.hlen("unacked")) if trial.broker == STOCK else len(client.keys("message:*"))
