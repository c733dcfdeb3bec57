"""The options of ``hermes-kafka://``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kombu_hermes.options import Options, option, positive_integer, positive_seconds, seconds, text

#: The librdkafka settings that the store depends on, and why each cannot be given.
_RESERVED = {
    "bootstrap.servers": "the URL names the brokers",
    "metadata.broker.list": "the URL names the brokers",
    "group.id": "the option 'group_id' names the group",
    "group.instance.id": "a worker is one member of the group for each of its queues",
    "enable.auto.commit": "an offset is committed only when its task has ended",
    "enable.partition.eof": "the store needs to know when it has read everything",
    "delivery.report.only.error": "a publish waits for its acknowledgement",
    "transactional.id": "the store uses no transactions",
    "default.topic.config": "its settings can be given directly",
    "error_cb": "errors are raised, or go to the logger 'kombu_hermes.kafka'",
    "logger": "librdkafka logs to the logger 'kombu_hermes.kafka'",
}


def _settings(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("expected a table such as {'security.protocol': 'SASL_SSL'}")
    for name, setting in value.items():
        if text(name) in _RESERVED:
            raise ValueError(f"{name!r} cannot be set, since {_RESERVED[name]}")
        if name.endswith("acks") and str(setting) == "0":
            raise ValueError(f"{name!r} cannot be 0, since a publish waits for its acknowledgement")
    return dict(value)


def _keep_failed(value: Any) -> float:
    if seconds(value):
        raise ValueError(
            "Kafka cannot delete one record. Set retention.ms on the failed topic, or give 0 to keep none"
        )
    return 0.0


@dataclass(frozen=True)
class KafkaOptions(Options):
    """How to reach the cluster, and how to consume from it."""

    #: This is session.timeout.ms: how long a dead worker keeps its partitions.
    visibility_timeout: float = option(45.0, positive_seconds)
    #: This is fetch.wait.max.ms.
    polling_interval: float = option(0.5, positive_seconds)
    keep_failed: float = option(14 * 86400.0, _keep_failed)
    group_id: str = option("", text)
    max_uncommitted: int = option(1000, positive_integer)
    kafka_config: Mapping[str, Any] = option({}, _settings, in_url=False)
