"""kombu's ``Producer.batch``."""

import kombu
import pytest
from kombu import Exchange, Queue, exceptions

from kombu_hermes import SerializeError, StoreError
from tests.store_fixtures import each_backend
from tests.stores.redis.proxy import Proxy
from tests.support.waiting import wait_until
from tests.transport.helpers import bodies, both_stores

pytestmark = pytest.mark.skipif(not hasattr(kombu.Producer, "batch"), reason="It came with kombu 5.7")


@pytest.fixture
def connection(connect, url):
    return connect(url)


@pytest.fixture
def producer(connection):
    return connection.Producer(routing_key="work")


def fanout(connection, *queues):
    for name in queues:
        Queue(name, Exchange("all", "fanout"))(connection.default_channel).declare()
    return "all"


@each_backend()
def test_every_transport_stores_a_batch_at_its_end(connection, producer):
    Queue("work")(connection.default_channel).declare()
    assert producer.supports_batch_publish
    with producer.batch():
        for number in range(12):
            producer.publish([number], headers={"task": "add", "id": str(number)})
        assert bodies(connection) == []
    found = []
    wait_until(lambda: found.extend(bodies(connection)) or len(found) >= 12)
    assert sorted(found) == [[number] for number in range(12)]


@both_stores
def test_a_batch_flushes_in_order_when_full_and_when_asked(connection, producer):
    with producer.batch(max_size=3) as batch:
        for number in range(5):
            producer.publish([number])
        assert bodies(connection) == [[0], [1], [2]]
        with producer.batch():
            producer.publish([5, "nested"])
            producer.publish([6])
        assert bodies(connection) == [[3], [4], [5, "nested"]]
        batch.flush()
        assert bodies(connection) == [[6]]


@both_stores
def test_a_message_that_cannot_be_written_leaves_the_batch_usable(connection, producer):
    with producer.batch():
        producer.publish([0])
        with pytest.raises(SerializeError):
            producer.publish([1], headers={"bad": object()})
        producer.publish([2])
    assert bodies(connection) == [[0], [2]]


@both_stores
def test_an_error_in_the_block_discards_every_kind_of_write(connection, producer):
    Queue("replies", auto_delete=True, durable=False)(connection.default_channel).declare()
    task = {"task": "add", "id": "1"}
    with pytest.raises(KeyError), producer.batch():
        producer.publish([0])
        producer.publish([1], routing_key="replies")
        producer.publish([[], {}, {}], exchange="nowhere", headers=task)
        producer.publish({"method": "revoke", "arguments": {"task_id": "1"}}, exchange="celery.pidbox")
        raise KeyError
    store = connection.default_channel.broker.store
    assert (bodies(connection), bodies(connection, "replies")) == ([], [])
    assert (store.counts("unroutable").failed, store.records.all("revoked")) == (0, {})


@both_stores
def test_a_batch_reaches_transient_queues_and_keeps_a_fanout_in_one_flush(connection, producer):
    Queue("replies", auto_delete=True, durable=False)(connection.default_channel).declare()
    exchange = fanout(connection, "a", "b")
    with producer.batch(max_size=3):
        producer.publish([0], routing_key="replies")
        producer.publish([1])
        producer.publish([2], exchange=exchange)
        assert [bodies(connection, queue) for queue in ("replies", "work", "a", "b")] == [
            [[0]],
            [[1]],
            [],
            [],
        ]
    assert bodies(connection, "a") == bodies(connection, "b") == [[2]]


def test_a_failed_batch_says_what_was_stored_and_is_not_sent_again(connect, redis_url, redis_client):
    connection = connect(redis_url, priorities={100: "hermes", 110: "high"})
    producer, exchange = connection.Producer(routing_key="work"), fanout(connection, "hermes", "high")
    redis_client.set("high", "a key of another type")
    with pytest.raises(exceptions.BatchPublishError, match="cannot be used"), producer.batch() as batch:
        producer.publish([0], retry=True)
        batch.flush()
        producer.publish([1], exchange=exchange, retry=True)
        producer.publish([2], retry=True)
        with pytest.raises(exceptions.BatchPublishError, match="after 2 were stored") as caught:
            batch.flush()
    assert (caught.value.stored, isinstance(caught.value.__cause__, StoreError)) == ([0, 2], True)
    assert bodies(connection) == [[0], [2]]


def test_a_batch_whose_reply_is_lost_is_not_sent_again(connect, redis_server, redis_client):
    with Proxy(redis_server.port) as proxy:
        producer = connect(proxy.url, layout="list").Producer(routing_key="hermes")

        def send_batch():
            with producer.batch():
                for number in range(3):
                    producer.publish([number], retry=True)

        send_batch()
        proxy.lose("reply", b"RPUSH")
        with pytest.raises(exceptions.BatchPublishError) as caught:
            send_batch()
        assert (caught.value.stored, redis_client.llen("hermes")) == ([], 6)


def test_a_batch_replaces_a_connection_that_died_while_idle(connect, redis_url, redis_client):
    producer = connect(redis_url, layout="list").Producer(routing_key="hermes")
    for number in range(3):
        with producer.batch():
            producer.publish([number])
            redis_client.client_kill_filter(_type="normal", skipme=True)
    assert redis_client.llen("hermes") == 3
