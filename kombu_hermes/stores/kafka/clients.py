"""Makes librdkafka's clients, and translates their errors."""

import contextlib
import ctypes
import logging
import re
import weakref
from collections.abc import Iterator
from typing import Any

from kombu_hermes import native
from kombu_hermes.errors import ConfigurationError, SerializeError, StoreError, StoreUnavailable, import_extra
from kombu_hermes.stores.kafka.options import KafkaOptions

#: How long a request may take. PHP's driver waits as long for a publish.
TIMEOUT_SECONDS = 10.0

_SERVER = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"
_URL = re.compile(rf"[\w-]+://({_SERVER}(?:,{_SERVER})*)/?", re.ASCII)
_PASSING = re.compile(
    "TIMED_OUT|TRANSPORT|ALL_BROKERS_DOWN|RESOLVE|QUEUE_FULL|NETWORK|NOT_ENOUGH_REPLICAS|STORAGE|NOT_AVAILABLE"
    "|NOT_LEADER|COORD|REBALANCE|GENERATION|MEMBER|EPOCH|ASSIGNMENT_LOST|MAX_POLL"
)
_MISSING = frozenset({"UNKNOWN_TOPIC_OR_PART", "_UNKNOWN_TOPIC"})

# One table of settings serves producers and consumers, and each would warn of the other's.
logger = logging.getLogger("kombu_hermes.kafka")
logger.addFilter(lambda record: "property and will be ignored by this" not in record.getMessage())


class TopicMissing(StoreError):
    """There is no such topic."""


class TooLarge(StoreError, SerializeError):
    """The broker takes no record of this size."""


class KafkaClient:
    """A librdkafka client, with the last fault of its connections."""

    def __init__(self, kind: str, settings: dict[str, Any]) -> None:
        self.kafka = import_extra("confluent_kafka", "kafka")
        self._faults: dict[str, Any] = {}
        faults = self._faults  # The callback must not refer to this object, or it would never be freed.
        callbacks = {"logger": logger, "error_cb": lambda error: faults.update({error.name(): error})}
        try:
            self.api = getattr(self.kafka, kind)(settings | callbacks)
        except (self.kafka.KafkaException, TypeError, ValueError) as error:
            raise ConfigurationError(f"librdkafka refuses its settings: {error}") from error
        _clients.add(self)

    def partition(self, topic: str, *position: Any) -> Any:
        """librdkafka's name for a partition, perhaps with an offset and its metadata."""
        return self.kafka.TopicPartition(topic, *position)

    @contextlib.contextmanager
    def translating(self, topic: str) -> Iterator[None]:
        try:
            yield
        except self.kafka.KafkaException as error:
            raise self.translate(error.args[0], topic) from error

    def translate(self, error: Any, topic: str) -> StoreError:
        name, about = error.name(), f" for the topic {topic!r}" if topic else ""
        if name in _MISSING:
            return TopicMissing(f"The Kafka topic {topic!r} does not exist. Create it")
        if name in ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"):
            return TooLarge(f"The record is larger than max.message.bytes of the Kafka topic {topic!r}")
        if not _PASSING.search(name):
            return StoreError(f"Kafka refused a request{about}: {name}: {error.str()}")
        if "TIMED_OUT" not in name and name != "_TRANSPORT":
            return StoreUnavailable(f"Kafka cannot serve a request{about} for now: {error.str()}")
        # A wrong password or certificate shows only as a timeout. The cause came to the callback.
        faults = [
            self._faults.pop(each, None) for each in ("_AUTHENTICATION", "_SSL", "_RESOLVE", "_TRANSPORT")
        ]
        cause = next((each for each in faults if each is not None), error)
        is_refused = cause.name() == "_AUTHENTICATION" or (
            cause.name() == "_SSL" and "certificate" in cause.str()
        )
        kind = StoreError if is_refused else StoreUnavailable
        return kind(f"Kafka did not answer a request{about}: {cause.str()}")


class Clients:
    """Makes the clients of one cluster."""

    def __init__(self, url: str, options: KafkaOptions) -> None:
        import_extra("confluent_kafka", "kafka")
        if not (found := _URL.fullmatch(url)):
            raise ConfigurationError(
                "The URL must be hermes-kafka://host:port[,host:port]?group_id=NAME. "
                "A user and a password go in the option 'kafka_config'"
            )
        self._options = options
        self._given = {**options.kafka_config, "bootstrap.servers": found[1]}

    def producer(self) -> KafkaClient:
        defaults = {
            "linger.ms": 0,
            "max.in.flight.requests.per.connection": 1,  # A retry then keeps the order.
            # Only the broker limits the size, so any record can go to failed.
            "message.max.bytes": 1_000_000_000,
        }
        if "delivery.timeout.ms" not in self._given:  # This is another name for the same setting.
            defaults["message.timeout.ms"] = int(TIMEOUT_SECONDS * 1000)
        return KafkaClient("Producer", defaults | self._given)

    def consumer(self, group: str) -> KafkaClient:
        defaults = {
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": int(self._options.polling_interval * 1000),
            "queued.max.messages.kbytes": 4096,
            "fetch.queue.backoff.ms": 10,
        }
        if self._given.get("group.protocol") != "consumer":  # With that protocol, the broker sets these.
            session = int(self._options.visibility_timeout * 1000)
            defaults |= {"session.timeout.ms": session, "heartbeat.interval.ms": min(3000, session // 10)}
        fixed = {
            "group.id": group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "allow.auto.create.topics": False,
        }
        if group != self._options.group_id:  # What waits in a topic of our own must never be skipped.
            fixed["auto.offset.reset"] = "earliest"
        return KafkaClient("Consumer", defaults | self._given | fixed)


_clients: "weakref.WeakSet[KafkaClient]" = weakref.WeakSet()


def _keep_inherited_clients() -> None:
    """Freeing a client waits for its threads, which a forked child lacks. So it must not, even at exit."""
    for client in list(_clients):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client.api))
    _clients.clear()


native.register_at_fork(after_in_child=_keep_inherited_clients)
