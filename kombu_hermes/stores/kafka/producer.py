"""Writes records, and waits until the broker has acknowledged them."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kombu_hermes.stores.kafka.clients import TIMEOUT_SECONDS, Clients, KafkaClient, TopicMissing

_BATCH = 1000
#: A broker that creates topics on first use calls them missing for a moment.
_PAUSES_FOR_CREATION = (0.1, 0.5)


@dataclass(slots=True)
class OutgoingRecord:
    """A record on its way to a topic."""

    topic: str
    key: bytes | None
    value: bytes = field(repr=False)
    headers: dict[str, bytes] = field(default_factory=dict)
    partition: int = -1  # librdkafka picks one by the key, as it does for PHP.


class KafkaProducer:
    """Safe from any thread or greenlet, and after a fork."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._by_process: dict[int, KafkaClient] = {}
        self._partition_counts: dict[str, int] = {}

    def metadata(self, topic: str | None = None) -> Any:
        """What the cluster says of one topic, or of all."""
        client = self._client()
        with client.translating(topic or ""):
            try:
                return client.api.list_topics(topic, timeout=TIMEOUT_SECONDS)
            finally:
                client.api.poll(0)  # This brings the cause of a failure, and librdkafka's log.

    def partition_count(self, topic: str, *, at_least: int = 1) -> int:
        """Raises TopicMissing, where a record would only time out. A count that suffices is remembered."""
        pauses = list(_PAUSES_FOR_CREATION)
        while self._partition_counts.get(topic, 0) < at_least:
            found = self.metadata(topic).topics[topic]
            if found.error is None:
                self._partition_counts[topic] = len(found.partitions)
                break
            error = self._client().translate(found.error, topic)
            if not pauses or not isinstance(error, TopicMissing):
                raise error
            time.sleep(pauses.pop(0))
        return self._partition_counts[topic]

    def send(
        self, records: Sequence[OutgoingRecord], on_stored: Callable[[int], None] = lambda _: None
    ) -> None:
        """``on_stored`` gets the index of each acknowledged record. Then the first refusal is raised."""
        for topic in {each.topic for each in records}:
            self.partition_count(topic)
        client = self._client()
        for start in range(0, len(records), _BATCH):
            outcomes = self._send_batch(client, records[start : start + _BATCH])
            refused = []
            for index, error in sorted(outcomes.items()):
                if error is None:
                    on_stored(start + index)
                else:
                    refused.append((error, records[start + index].topic))
            if refused:
                error, topic = refused[0]
                self._partition_counts.pop(topic, None)  # The topic may have been deleted.
                if error.fatal() or error.name() == "_FATAL":
                    self.close()
                raise client.translate(error, topic)

    def _send_batch(self, client: KafkaClient, records: Sequence[OutgoingRecord]) -> dict[int, Any]:
        """Each record's error, or None. librdkafka reports on every record within message.timeout.ms."""
        outcomes: dict[int, Any] = {}

        def note(index: int, error: Any, _: Any) -> None:
            outcomes[index] = error

        for index, each in enumerate(records):
            while True:
                try:
                    client.api.produce(
                        each.topic,
                        each.value,
                        each.key,
                        partition=each.partition,
                        headers=each.headers,
                        on_delivery=functools.partial(note, index),
                    )
                except BufferError:
                    if len(client.api):  # Earlier records will make room.
                        _wait(client)
                        continue
                    outcomes[index] = client.kafka.KafkaError(client.kafka.KafkaError.MSG_SIZE_TOO_LARGE)
                except client.kafka.KafkaException as error:
                    outcomes[index] = error.args[0]
                break
        while len(outcomes) < len(records):
            _wait(client)
        return outcomes

    def close(self) -> None:
        self._by_process.pop(os.getpid(), None)

    def _client(self) -> KafkaClient:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, self._clients.producer())


def _wait(client: KafkaClient) -> None:
    """The wait is short, since another thread may get our report, and other greenlets need a turn."""
    if not client.api.poll(0.001):
        time.sleep(0)
