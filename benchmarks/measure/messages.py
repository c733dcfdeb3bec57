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

Send = Callable[[Producer, str, int], None]

QUEUE = "celery"
PREFETCH = 64
_BATCH = 1000
_CONSUMERS = 8
_WARM_UP = 100
_TEXT = "x" * 100
_NUMBER_OF = operator.itemgetter("number")


def publish(trial: Trial) -> Figures:
    return _round_trip(trial, _send)[0].per(trial.size)


def publish_and_drain(trial: Trial) -> Figures:
    costs = zip(("publish", "drain"), _round_trip(trial, _send), strict=True)
    return {f"{part}:{name}": value for part, cost in costs for name, value in cost.per(trial.size).items()}


def batch(trial: Trial) -> Figures:
    def send(producer: Producer, queue: str, count: int) -> None:
        with producer.batch(max_size=_BATCH):
            _send(producer, queue, count)

    return _round_trip(trial, send)[0].per(trial.size)


def _round_trip(trial: Trial, send: Send) -> tuple[Cost, Cost]:
    """What publishing cost, and what draining did."""
    tally, publishing, draining = Tally(trial.path("tally"), trial.size), Cost(), Cost()
    with connect(trial) as connection:
        warm_up(trial, connection, send)
        producer = _producer(connection, QUEUE)
        with publishing.timing(trial):
            send(producer, QUEUE, trial.size)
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
    return publishing, draining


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


def warm_up(trial: Trial, connection: Connection, send: Send | None = None) -> None:
    """Imports, connections and Lua scripts are not what is timed."""
    (send or _send)(_producer(connection, "warm-up"), "warm-up", _WARM_UP)
    consume(connection, "warm-up", _WARM_UP, Tally(trial.path("warm-up"), _WARM_UP)).cancel()


def consume(
    connection: Connection,
    queue: str,
    count: int,
    tally: Tally,
    number_of: Callable[[Any], int] = _NUMBER_OF,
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
