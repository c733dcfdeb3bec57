"""The Celery app of a trial, for both its client and its worker."""

import functools
import os
import sys

from celery import Celery, signals

from benchmarks.contenders import NO_BROKER
from benchmarks.measure.tally import Tally
from benchmarks.trial import Trial
from kombu_hermes import Message

#: Set in a worker's environment, to add one of these to Celery's defaults.
FEATURE_VARIABLE = "BENCHMARK_FEATURE"
RESULTS, HANDLER, LIMITS = "results", "handler", "limits"
METERED_COUNTERS = "metered counters"
LARAVEL, LARAVEL_JOB, FRONT = "laravel", r"App\Jobs\Mark", "front"
PER_SECOND = 10
HANDLED_TYPE = "benchmark.handled"

trial = Trial.current()
tally = Tally(trial.path("tally"), trial.size)
app = Celery("benchmark", broker=trial.url, broker_transport_options=trial.options)


def _mark(number: int) -> None:
    tally.mark(number)


def _handle(message: Message) -> None:
    tally.mark(message.payload["number"])


def _touch(name: str) -> None:
    trial.path(name).touch()


@functools.cache
def _tally(name: str) -> Tally:
    return Tally(trial.path(name))


def _mark_by_key(key: str, name: str, number: int) -> None:
    _tally(name).mark(number)


def _handle_job(message: Message) -> None:
    if message.payload["number"] is not None:
        _tally(message.payload["tally"]).mark(message.payload["number"])


def _hold(key: str, pipe: str) -> None:
    trial.path(pipe).read_bytes()


def _echo(value: object) -> object:
    return value


mark = app.task(name="mark")(_mark)
echo = app.task(name="echo")(_echo)
touch = app.task(name="touch")(_touch)


def fill() -> None:
    """Queue the trial's no-op tasks."""
    from celery_hermes import delay_many

    delay_many(mark, ((number,) for number in range(trial.size)))


def enable(feature: str | None) -> None:
    if feature == RESULTS:
        app.conf.result_backend = trial.fill_in(trial.contender.backend)
    elif feature == HANDLER:
        from celery_hermes import Hermes

        ledger = f"sqlite:///{trial.path('ledger.db')}" if trial.contender.ledger else None
        Hermes(app, ledger=ledger).handler(HANDLED_TYPE)(_handle)
    elif feature == METERED_COUNTERS:
        from benchmarks.measure import counter_meter

        counter_meter.install(trial.path("counters.json"))
    elif feature == LARAVEL:
        from celery_hermes import Hermes

        Hermes(app, shutdown=True).handler(LARAVEL_JOB)(_handle_job)
    elif feature == LIMITS:
        from celery_hermes import Concurrency, LimitedTask, Rate

        one_for_each_key = [Concurrency(1, key="{key}", name="keys")]
        app.task(name="by_key", base=LimitedTask, limits=one_for_each_key)(_mark_by_key)
        app.task(name="hold", base=LimitedTask, limits=one_for_each_key)(_hold)
        app.task(name="paced", base=LimitedTask, limits=[Rate(f"{PER_SECOND}/s")])(_mark)


if __name__ == "__main__":
    trial.prepare()
    enable(os.environ.get(FEATURE_VARIABLE))
    if trial.broker == NO_BROKER:
        fill()
    signals.worker_ready.connect(lambda **_: trial.path(f"ready-{os.getpid()}").touch(), weak=False)
    # Mingle would only make each start a second longer.
    app.worker_main(["--quiet", "worker", "--without-mingle", *sys.argv[1:]])
