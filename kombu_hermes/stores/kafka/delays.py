"""Delays. Partition N of a queue's delay topic holds each record for 8**N seconds, or until it is due.

A record goes to the slowest partition that will not make it late, and moves on from there. All the
records of a partition wait equally long, so only the first needs watching, and a long delay never holds
back a short one.
"""

import json
import math
import time
from collections.abc import Callable

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.kafka.clients import TooLarge
from kombu_hermes.stores.kafka.loop import Loop
from kombu_hermes.stores.kafka.member import Member, Taken
from kombu_hermes.stores.kafka.producer import KafkaProducer, OutgoingRecord
from kombu_hermes.stores.kafka.progress import Record
from kombu_hermes.stores.kafka.topics import delay_topic

#: ``{"v": 1, "due": 1710000600.5, "until": 1710000512.0}``: when it is due, and when it leaves its partition.
HEADER = "hermes-delay"
_WAITS = (1, 8, 64, 512, 4096, 32768)
#: With fewer partitions, a long delay would be rewritten every minute or more often.
LEAST_PARTITIONS = 4
_STEP_SECONDS = 0.1
_BATCH = 200


def waits_of(producer: KafkaProducer, queue: str) -> tuple[int, ...]:
    """How long each partition holds a record. Raises StoreError if the delay topic will not do."""
    topic = delay_topic(queue)
    count = producer.partition_count(topic, at_least=LEAST_PARTITIONS)
    if count < LEAST_PARTITIONS:
        raise StoreError(
            f"The Kafka topic {topic!r} needs {LEAST_PARTITIONS} partitions or more, and has {count}. "
            f"Run: kafka-topics.sh --alter --topic {topic} --partitions {len(_WAITS)}"
        )
    return _WAITS[:count]


def route(
    producer: KafkaProducer, queue: str, key: bytes | None, value: bytes, due: float | None
) -> OutgoingRecord:
    """The record for the queue's own topic if it is due, and otherwise for its delay topic."""
    now = time.time()
    if due is None or due <= now:
        return OutgoingRecord(queue, key, value)
    waits = waits_of(producer, queue)
    partition = sum(wait <= due - now for wait in waits[1:])
    header = json.dumps({"v": 1, "due": due, "until": min(due, now + waits[partition])})
    return OutgoingRecord(delay_topic(queue), key, value, {HEADER: header.encode()}, partition)


def _time(record: Record, name: str) -> float:
    """A record with no readable header is due, and the queue's reader then judges it."""
    try:
        moment = float(json.loads(record.headers[HEADER] or b"")[name])
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        return 0.0
    return moment if math.isfinite(moment) else 0.0


class Mover:
    """Moves one queue's delayed records on. It writes and then commits, so a crash can repeat one."""

    def __init__(
        self, member: Member, producer: KafkaProducer, queue: str, fail: Callable[[Record, str], None]
    ) -> None:
        self._member = member
        self._producer = producer
        self._queue = queue
        self._fail = fail
        self._is_ending = self._is_busy = False
        self.loop = Loop(self._step, member.close)

    def stop(self) -> None:
        self._is_ending = True

    def _step(self) -> bool:
        if self._is_ending:
            return False
        self._member.poll(0 if self._is_busy else _STEP_SECONDS)
        self._member.commit()  # While this fails, nothing more is moved that another member may move too.
        taken = self._member.take(_BATCH, lambda record: _time(record, "until") <= time.time())
        self._is_busy = bool(taken)
        try:
            self._move(taken)
        except TooLarge:
            for each in taken:
                self._move_or_fail(each)
        finally:
            for each in taken:
                self._member.settle(each, finished=False)  # This leaves the finished ones alone.
        self._member.commit()
        return True

    def _move(self, taken: list[Taken]) -> None:
        records = [
            route(self._producer, self._queue, each.record.key, each.record.value, _time(each.record, "due"))
            for each in taken
        ]
        self._producer.send(records, lambda index: self._member.settle(taken[index], finished=True))

    def _move_or_fail(self, taken: Taken) -> None:
        try:
            self._move([] if taken.is_settled else [taken])
        except TooLarge as error:
            self._fail(taken.record, str(error))
            self._member.settle(taken, finished=True)
