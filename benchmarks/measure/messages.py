"""kombu alone: publishing, draining, and consumers that compete."""

import contextlib
import multiprocessing
import operator
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier, Event
from typing import Any

from kombu import Connection, Consumer, Producer, Queue

from benchmarks.measure import floors
from benchmarks.measure.meters import Cost, Invalid, cpu_seconds, wait_until
from benchmarks.measure.tally import Tally
from benchmarks.trial import Figures, Trial

QUEUE = "celery"
PREFETCH = 64
_CONSUMERS = 8
_WARM_UP = 100
_TEXT = "x" * 100
_NUMBER_OF = operator.itemgetter("number")


def publish(trial: Trial) -> Figures:
    cost = Cost()
    _round_trip(trial, publishing=cost, draining=Cost())
    return cost.per(trial.size)


def drain(trial: Trial) -> Figures:
    cost = Cost()
    _round_trip(trial, publishing=Cost(), draining=cost)
    return cost.per(trial.size)


def _round_trip(trial: Trial, publishing: Cost, draining: Cost) -> None:
    tally = Tally(trial.path("tally"), trial.size)
    with connect(trial) as connection:
        warm_up(trial, connection)
        producer = _producer(connection, QUEUE)
        with publishing.timing(trial):
            _send(producer, QUEUE, trial.size)
        with draining.timing(trial):
            consume(connection, QUEUE, trial.size, tally)
    tally.check()
    check_empty(trial)
    if trial.broker in floors.FLOORS:
        floor = floors.FLOORS[trial.broker](trial)
        with publishing.timing(trial):
            for number in range(trial.size):
                floor.put(number)
        with draining.timing(trial):
            bodies = floor.take_all(PREFETCH)
        floors.check(bodies, trial.size)


def competing(trial: Trial) -> Figures:
    tally = Tally(trial.path("tally"), trial.size)
    with connect(trial) as connection:
        warm_up(trial, connection)
        _send(_producer(connection, QUEUE), QUEUE, trial.size)
    context = multiprocessing.get_context("fork")
    start, stop = context.Barrier(_CONSUMERS + 1), context.Event()
    consumers = [
        context.Process(target=_compete, args=(trial, tally, start, stop)) for _ in range(_CONSUMERS)
    ]
    for each in consumers:
        each.start()
    pids = [trial.redis_pid, *(each.pid for each in consumers)]
    wait_until(lambda: start.n_waiting == _CONSUMERS, "the consumers to connect")
    cpu, started = cpu_seconds(pids), time.monotonic()
    start.wait()
    wait_until(tally.is_complete, "every message")
    cost = Cost(max(tally.times) - started, cpu_seconds(pids) - cpu)
    stop.set()
    for each in consumers:
        each.join()
    if any(each.exitcode for each in consumers):
        raise Invalid("A consumer failed")
    tally.check()
    check_empty(trial)
    return cost.per(trial.size)


def _compete(trial: Trial, tally: Tally, start: Barrier, stop: Event) -> None:
    with connect(trial) as connection:
        consumer = _consumer(connection, QUEUE, tally, _NUMBER_OF)
        start.wait()
        consumer.consume()
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                while True:
                    connection.drain_events(timeout=0.5)


def connect(trial: Trial) -> Connection:
    return Connection(trial.url, transport_options=trial.options)


def warm_up(trial: Trial, connection: Connection) -> None:
    """Imports, connections and Lua scripts are not what is timed."""
    _send(_producer(connection, "warm-up"), "warm-up", _WARM_UP)
    consume(connection, "warm-up", _WARM_UP, Tally(trial.path("warm-up"), _WARM_UP)).cancel()


def consume(
    connection: Connection, queue: str, count: int, tally: Tally, number_of: Callable[[Any], int] = _NUMBER_OF
) -> Consumer:
    consumer = _consumer(connection, queue, tally, number_of)
    consumer.consume()
    for _ in range(count):
        connection.drain_events(timeout=60)
    return consumer


def check_empty(trial: Trial) -> None:
    """A message that was not acked came back when its connection closed."""
    with connect(trial) as connection:
        if Queue(QUEUE)(connection.default_channel).get() is not None:
            raise Invalid("A message is still in the queue")


def _producer(connection: Connection, queue: str) -> Producer:
    Queue(queue)(connection.default_channel).declare()
    return Producer(connection.default_channel, serializer="json")


def _send(producer: Producer, queue: str, count: int) -> None:
    # Through the default exchange, as Celery sends tasks. A named one would cost redis:// a second command.
    for number in range(count):
        producer.publish({"number": number, "text": _TEXT}, routing_key=queue)


def _consumer(connection: Connection, queue: str, tally: Tally, number_of: Callable[[Any], int]) -> Consumer:
    def on_message(body: Any, message: Any) -> None:
        message.ack()
        tally.mark(number_of(body))

    return Consumer(
        connection.default_channel, [Queue(queue)], callbacks=[on_message], prefetch_count=PREFETCH
    )
