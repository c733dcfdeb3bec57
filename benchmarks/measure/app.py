"""The Celery app of a trial, for both its client and its worker."""

import os

from celery import Celery, signals

from benchmarks.measure.tally import Tally
from benchmarks.trial import Trial
from kombu_hermes import Message

#: Set in a worker's environment, to add one of these to Celery's defaults.
FEATURE_VARIABLE = "BENCHMARK_FEATURE"
RESULTS, HANDLER = "results", "handler"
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


def _echo(value: object) -> object:
    return value


mark = app.task(name="mark")(_mark)
echo = app.task(name="echo")(_echo)
touch = app.task(name="touch")(_touch)


def enable(feature: str | None) -> None:
    if feature == RESULTS:
        app.conf.result_backend = trial.fill_in(trial.contender.backend)
    elif feature == HANDLER:
        from celery_hermes import Hermes

        ledger = f"sqlite:///{trial.path('ledger.db')}" if trial.contender.ledger else None
        Hermes(app, ledger=ledger).handler(HANDLED_TYPE)(_handle)


if __name__ == "__main__":
    trial.prepare()
    enable(os.environ.get(FEATURE_VARIABLE))
    signals.worker_ready.connect(lambda **_: trial.path("ready").touch(), weak=False)
    # Mingle would only make each start a second longer.
    app.worker_main(["--quiet", "worker", "--without-mingle"])
