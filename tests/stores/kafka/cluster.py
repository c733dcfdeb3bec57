"""librdkafka's mock cluster: a stand-in for Kafka that speaks its protocol on loopback, to any process."""

import ctypes
import json
import time
from ctypes import c_char_p, c_int, c_size_t, c_void_p

import confluent_kafka
from confluent_kafka import Consumer, Producer, TopicPartition, cimpl

from tests.support.waiting import wait_until

PRODUCE, OFFSET_COMMIT, HEARTBEAT = 0, 8, 12
# Python's binding can start a mock cluster but cannot steer it, so this calls rdkafka_mock.h.
_library = ctypes.CDLL(cimpl.__file__)


def _call(name, *arguments, returns=c_int):
    function = getattr(_library, f"rd_kafka_{name}")
    function.restype = returns
    return function(*arguments)


class Cluster:
    """One broker. A topic that a producer names is created with four partitions."""

    def __init__(self):
        settings, error = c_void_p(_call("conf_new", returns=c_void_p)), ctypes.create_string_buffer(512)
        for name, value in ((b"test.mock.num.brokers", b"1"), (b"log_level", b"0")):
            assert _call("conf_set", settings, name, value, error, c_size_t(512)) == 0
        self._owner = c_void_p(_call("new", 0, settings, error, c_size_t(512), returns=c_void_p))
        self._mock = c_void_p(_call("handle_mock_cluster", self._owner, returns=c_void_p))
        self.address = _call("mock_cluster_bootstraps", self._mock, returns=c_char_p).decode()
        assert self.address.startswith("127.0.0.1:")
        _call("mock_group_initial_rebalance_delay_ms", self._mock, 50)

    def url(self, session_seconds=2):
        """The mock's rebalance lasts a second less than the session timeout."""
        query = f"group_id=workers&visibility_timeout={session_seconds}&polling_interval=0.05"
        return f"hermes-kafka://{self.address}?{query}"

    def create(self, topic, partitions=1):
        assert _call("mock_topic_create", self._mock, topic.encode(), partitions, 1) == 0

    def refuse(self, request, *errors):
        """Answer the next requests of this kind with these errors, such as "INVALID_RECORD"."""
        codes = (c_int * len(errors))(*(getattr(confluent_kafka.KafkaError, each) for each in errors))
        _call("mock_push_request_errors_array", self._mock, request, c_size_t(len(errors)), codes)

    def accept(self, request):
        _call("mock_clear_request_errors", self._mock, request)

    def set_up(self, is_up):
        assert _call("mock_broker_set_up" if is_up else "mock_broker_set_down", self._mock, 1) == 0

    def close(self):
        _call("destroy", self._owner)

    # What follows plays PHP's part, on the library that PHP's extension uses too.

    def send(self, topic, value, key=None, partition=-1, headers=()):
        producer = Producer({"bootstrap.servers": self.address, "log_level": 0})
        producer.produce(topic, value, key, partition=partition, headers=dict(headers))
        assert producer.flush(30) == 0

    def send_as_php(self, topic, type, id, payload=(), execute_at=None, partition=-1):
        fields = {"id": id, "type": type, "created": time.time(), "payload": payload or []}
        body = json.dumps({"message": fields | {"execute_at": execute_at, "retries": 0}}).encode()
        self.send(topic, body, id, partition)
        return body

    def consumer(self, group="workers", **settings):
        return Consumer(
            {
                "bootstrap.servers": self.address,
                "group.id": group,
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "session.timeout.ms": 2000,
                "heartbeat.interval.ms": 200,
                "fetch.wait.max.ms": 50,
                "log_level": 0,
                **settings,
            }
        )

    def records(self, topic):
        """All that the topic holds."""
        with self.consumer("reader", **{"enable.partition.eof": True}) as consumer:
            left = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, each, confluent_kafka.OFFSET_BEGINNING) for each in left])
            found = []
            while left:
                [record] = wait_until(lambda: consumer.consume(1, 0.1))
                if record.error():
                    left.discard(record.partition())
                else:
                    found.append(record)
            return found

    def committed(self, topic, group="workers"):
        """The position in the topic's first partition."""
        with self.consumer(group) as consumer:
            return consumer.committed([TopicPartition(topic, 0)], timeout=30)[0]
