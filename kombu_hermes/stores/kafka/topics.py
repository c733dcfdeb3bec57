"""The names of a queue's topics, and of the groups that read them."""

import re

from kombu_hermes.errors import ConfigurationError, NotSupported
from kombu_hermes.stores.kafka.options import KafkaOptions
from kombu_hermes.stores.values import FAILED_SUFFIX, TRANSIENT_PREFIX

DELAYS_SUFFIX = "-hermes-delays"
_LONGEST = 249 - len(DELAYS_SUFFIX)
_NAME = re.compile(r"[A-Za-z0-9._-]+")


def checked(queue: str) -> str:
    """The queue's own topic, which has its name."""
    if queue.startswith(TRANSIENT_PREFIX):
        raise NotSupported("hermes-kafka:// has no remote control, events or rpc:// replies")
    is_reserved = queue in (".", "..") or queue.endswith(DELAYS_SUFFIX)
    if is_reserved or len(queue.removesuffix(FAILED_SUFFIX)) > _LONGEST or not _NAME.fullmatch(queue):
        raise ConfigurationError(
            f"{queue!r:.100} cannot name a queue on Kafka: use 1 to {_LONGEST} ASCII letters, digits, "
            f"dots, hyphens and underscores, that do not end in {DELAYS_SUFFIX}"
        )
    return queue


def delay_topic(queue: str) -> str:
    return queue + DELAYS_SUFFIX


def is_ours(topic: str, options: KafkaOptions) -> bool:
    """Whether the topic holds the failed or the delayed messages of another."""
    return topic.endswith((FAILED_SUFFIX, DELAYS_SUFFIX)) and options.priority_of(topic) is None


def group_of(topic: str, options: KafkaOptions) -> str:
    """Our own topics are read by a group of their own name, so reading them never rebalances PHP's."""
    if is_ours(topic, options):
        return topic
    if not options.group_id:
        raise ConfigurationError(
            f"Reading the Kafka topic {topic!r} needs a consumer group. Add ?group_id=NAME to the URL"
        )
    return options.group_id
