"""Questions about topics and offsets, asked without joining a group or creating a topic."""

import contextlib
import os
from collections.abc import Iterator

from kombu_hermes.stores.kafka.clients import TIMEOUT_SECONDS, Clients, KafkaClient, TopicMissing
from kombu_hermes.stores.kafka.progress import Progress

#: A consumer must name a group, though it asks nothing about it.
_NO_GROUP = "kombu-hermes"


class Lookups:
    """Keeps one idle consumer for each group that it was asked about."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._consumers: dict[tuple[int, str], KafkaClient] = {}

    def partitions(self, topic: str, group: str = _NO_GROUP) -> list[int]:
        """Raises TopicMissing."""
        with self._asking(group, topic) as client:
            found = client.api.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic]
        if found.error is not None:
            raise client.translate(found.error, topic)
        return list(found.partitions)

    def exists(self, topic: str) -> bool:
        try:
            return bool(self.partitions(topic))
        except TopicMissing:
            return False

    def offsets(self, topic: str, group: str) -> dict[int, tuple[int, int]]:
        """For each partition, its first offset and the one after its last."""
        numbers, found = self.partitions(topic, group), {}
        with self._asking(group, topic) as client:
            for number in numbers:
                partition = client.partition(topic, number)
                found[number] = client.api.get_watermark_offsets(partition, timeout=TIMEOUT_SECONDS)
        return found

    def lag(self, topic: str, group: str) -> int:
        """How many records the group has not finished."""
        offsets = self.offsets(topic, group)
        with self._asking(group, topic) as client:
            partitions = [client.partition(topic, number) for number in offsets]
            committed = client.api.committed(partitions, timeout=TIMEOUT_SECONDS)
        for each in committed:
            if each.error is not None:
                raise client.translate(each.error, topic)
        return sum(Progress(each.offset, each.metadata).lag(*offsets[each.partition]) for each in committed)

    def close(self) -> None:
        for key in [key for key in self._consumers if key[0] == os.getpid()]:
            client = self._consumers.pop(key)
            with contextlib.suppress(client.kafka.KafkaException):
                client.api.close()

    @contextlib.contextmanager
    def _asking(self, group: str, topic: str) -> Iterator[KafkaClient]:
        key = os.getpid(), group
        client = self._consumers.get(key) or self._consumers.setdefault(key, self._clients.consumer(group))
        with client.translating(topic):
            try:
                yield client
            finally:
                client.api.poll(0)  # This brings the cause of a failure, and librdkafka's log.
