import json
import subprocess
import sys
import time

import kombu
import pytest

from kombu_hermes import Emitter, Message
from kombu_hermes.broker import Broker
from kombu_hermes.errors import ConfigurationError, NotSupported, SerializeError, StoreError, StoreUnavailable
from kombu_hermes.stores.values import Failure, Item
from tests.stores.kafka.cluster import PRODUCE

pytestmark = pytest.mark.xdist_group("kafka")

NO_CREATION = {"allow.auto.create.topics": False}


def test_a_record_is_the_bare_envelope_with_its_id_as_the_key(kafka):
    with Emitter(kafka.url()) as emitter:
        emitter.send(Message("job", {"n": 1}, id="späť"))
    [record] = kafka.records("hermes")
    assert (record.key(), record.headers()) == ("späť".encode(), None)
    assert list(json.loads(record.value())) == ["message"]


def test_a_permanent_refusal_raises_and_a_passing_one_is_retried(kafka, orders):
    kafka.refuse(PRODUCE, "INVALID_RECORD")
    with pytest.raises(StoreError, match="'orders': INVALID_RECORD") as raised:
        orders.put("refused")
    assert not isinstance(raised.value, StoreUnavailable)
    kafka.refuse(PRODUCE, "MSG_SIZE_TOO_LARGE")
    with pytest.raises(SerializeError, match=r"max\.message\.bytes"):
        orders.put("large")
    kafka.refuse(PRODUCE, "NOT_ENOUGH_REPLICAS")
    orders.put("retried")
    assert [each.key() for each in kafka.records("orders")] == [b"retried"]


def test_a_publish_that_is_not_acknowledged_raises(kafka, open_orders):
    orders = open_orders(kafka_config={"delivery.timeout.ms": 1500})
    orders.store.declare("orders")
    kafka.set_up(False)
    with pytest.raises(StoreUnavailable, match="'orders'"):
        orders.put("lost")


def test_a_batch_says_exactly_what_was_stored(kafka, open_orders):
    orders, stored = open_orders(kafka_config={"batch.num.messages": 1}), []
    entries = [("orders", orders.broker.pack("orders", Message("job", id=str(n)))) for n in range(3)]
    kafka.refuse(PRODUCE, "NO_ERROR", "INVALID_RECORD")
    with pytest.raises(StoreError):
        orders.store.put_many(entries, stored.append)
    assert stored == [int(each.key()) for each in kafka.records("orders")] == [0, 2]


def test_a_missing_topic_is_named(kafka, open_orders):
    orders = open_orders(kafka_config=NO_CREATION)
    for topic, attempt in [
        ("typo", lambda: orders.store.put("typo", Item(b"{}", 0))),
        ("typo", lambda: orders.store.counts("typo")),
        ("orders-hermes-delays", lambda: orders.put("later", execute_at=time.time() + 60)),
        ("orders-failed", lambda: orders.store.watch("orders")),
    ]:
        with pytest.raises(StoreError, match=f"'{topic}' does not exist"):
            attempt()
    kafka.create("orders-hermes-delays", partitions=1)
    with pytest.raises(StoreError, match="needs 4 partitions or more, and has 1"):
        orders.put("later", execute_at=time.time() + 60)
    assert [each.level for each in orders.store.checks([])["topics"]()] == ["warning", "problem"]


def test_a_record_with_no_room_for_its_reason_still_goes_to_failed(kafka, orders, caplog):
    kafka.refuse(PRODUCE, "MSG_SIZE_TOO_LARGE")
    orders.store.put_failed("orders", Item(b"secret", 0), Failure("why"))
    assert [each.value() for each in kafka.records("orders-failed")] == [b"secret"]
    assert "without its reason: why" in caplog.text
    assert "secret" not in caplog.text


def test_a_forked_child_publishes_and_exits_in_the_usual_way(kafka):
    script = f"""
import os, sys, kombu_hermes
emitter = kombu_hermes.Emitter({kafka.url()!r})
emitter.emit("parent")
if os.fork() == 0:
    emitter.emit("child")
    sys.exit()
assert os.wait()[1] == 0
emitter.emit("parent")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert len(kafka.records("hermes")) == 3


def test_a_url_may_list_brokers(kafka):
    with kombu.Connection(f"hermes-kafka://{kafka.address},{kafka.address}") as connection:
        connection.Producer().publish({}, routing_key="plain")
        assert kafka.address in connection.as_uri()
    assert len(kafka.records("plain")) == 1


def test_settings_reach_librdkafka(open_orders):
    with pytest.raises(ConfigurationError, match=r"No such configuration property.*sasl\.usrname"):
        open_orders(kafka_config={"sasl.usrname": "me"}).store.connect()


@pytest.mark.long
def test_a_failed_handshake_is_given_as_the_cause(open_orders):
    settings = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    orders = open_orders(kafka_config=settings | {"sasl.username": "me", "sasl.password": "hunter2"})
    with pytest.raises(StoreError, match="SASL") as raised:
        orders.store.connect()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("address", "options", "text"),
    [
        ("", {}, "The URL must be"),
        ("me:hunter2@127.0.0.1:1", {}, "kafka_config"),
        ("127.0.0.1:1/orders", {}, "The URL must be"),
        ("127.0.0.1:1?keep_failed=60", {}, "retention.ms"),
        ("127.0.0.1:1?priorities=100:a/b", {}, "cannot name a queue"),
        ("127.0.0.1:1", {"kafka_config": {"acks": 0}}, "acknowledgement"),
        ("127.0.0.1:1", {"kafka_config": {"enable.auto.commit": True}}, "cannot be set"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_connection(address, options, text):
    with pytest.raises(ConfigurationError, match=text) as raised:
        Broker(f"hermes-kafka://{address}", options)
    assert "hunter2" not in str(raised.value)


def test_it_says_what_it_cannot_do(kafka, open_broker):
    store = open_broker(f"hermes-kafka://{kafka.address}").store
    with pytest.raises(ConfigurationError, match="group_id"):
        store.watch("hermes")
    for attempt in (store.purge, store.delete, store.shutdown_signal):
        with pytest.raises(NotSupported):
            attempt("hermes")
