"""The doctor's check of the topics."""

from collections.abc import Iterable, Iterator

from kombu_hermes.stores.checks import Finding
from kombu_hermes.stores.kafka.clients import TopicMissing
from kombu_hermes.stores.kafka.delays import LEAST_PARTITIONS
from kombu_hermes.stores.kafka.lookups import Lookups
from kombu_hermes.stores.kafka.topics import delay_topic
from kombu_hermes.stores.values import failed_queue


def check_topics(lookups: Lookups, queues: Iterable[str]) -> Iterator[Finding]:
    for queue in queues:
        for topic, least in ((queue, 1), (failed_queue(queue), 1), (delay_topic(queue), LEAST_PARTITIONS)):
            arguments = f"--topic {topic}" + (" --partitions 6" if least > 1 else "")
            try:
                count = len(lookups.partitions(topic))
            except TopicMissing:
                detail = f"The topic {topic} does not exist, and a worker on {queue} needs it."
                yield Finding("warning", detail, f"kafka-topics.sh --create {arguments}")
                continue
            if count < least:
                detail = f"The topic {topic} needs {least} partitions or more, and has {count}."
                yield Finding("problem", detail, f"kafka-topics.sh --alter {arguments}")
