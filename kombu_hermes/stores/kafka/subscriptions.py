"""The readers and movers of the queues that one store consumes."""

import os
import time

from kombu_hermes.stores.bell import Bell
from kombu_hermes.stores.kafka import topics
from kombu_hermes.stores.kafka.clients import Clients
from kombu_hermes.stores.kafka.delays import Mover, waits_of
from kombu_hermes.stores.kafka.member import Member
from kombu_hermes.stores.kafka.options import KafkaOptions
from kombu_hermes.stores.kafka.producer import KafkaProducer
from kombu_hermes.stores.kafka.reader import Reader
from kombu_hermes.stores.kafka.writer import RecordWriter
from kombu_hermes.stores.values import Failure, failed_queue

_CLOSE_SECONDS = 8.0


class Subscriptions:
    """Only the consuming thread calls this, until ``close``."""

    def __init__(
        self, clients: Clients, producer: KafkaProducer, writer: RecordWriter, options: KafkaOptions
    ) -> None:
        self._clients = clients
        self._producer = producer
        self._writer = writer
        self._options = options
        self._pid = os.getpid()
        self._readers: dict[str, Reader] = {}
        self._movers: dict[str, Mover] = {}
        self._started: list[Reader | Mover] = []
        self.bell: Bell | None = None

    def reader(self, queue: str) -> Reader:
        """Join the queue's groups if need be. Raises StoreError if one of its topics is missing."""
        reader = self._readers.get(queue)
        has_mover = queue in self._movers or topics.is_ours(queue, self._options)
        if reader and has_mover and reader.keep():
            return reader
        topics.group_of(topics.checked(queue), self._options)
        self._producer.partition_count(queue)
        self._started = [each for each in self._started if not each.loop.join(0)]
        if not has_mover:
            self._start_mover(queue)
        if not (reader and reader.keep()):
            if self.bell is None:
                self.bell, self._pid = Bell(), os.getpid()
            reader = self._readers[queue] = Reader(self._member(queue), self._ring)
            self._started.append(reader)
        return reader

    def _start_mover(self, queue: str) -> None:
        self._producer.partition_count(failed_queue(queue))
        waits_of(self._producer, queue)
        self._movers[queue] = Mover(
            self._member(topics.delay_topic(queue)),
            self._producer,
            queue,
            lambda record, reason: self._writer.fail(queue, record.key, record.value, Failure(reason)),
        )
        self._started.append(self._movers[queue])

    def _member(self, topic: str) -> Member:
        return Member(self._clients.consumer(topics.group_of(topic, self._options)), topic, self._options)

    def _ring(self) -> None:
        if bell := self.bell:
            bell.ring()

    def leave(self, queue: str) -> None:
        if reader := self._readers.get(queue):
            reader.retire()
        if mover := self._movers.pop(queue, None):
            mover.stop()

    def close(self) -> None:
        """Commit, and leave the groups. If Kafka is out of reach, the threads go on trying without us."""
        if self._pid != os.getpid():
            return
        # The first to leave starts a rebalance, which may refuse commits.
        for reader in self._readers.values():
            reader.commit()
        started, self._started, self._readers, self._movers = self._started, [], {}, {}
        for each in started:
            each.stop()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for each in started:
            each.loop.join(deadline)
        bell, self.bell = self.bell, None
        if bell:
            bell.close()
