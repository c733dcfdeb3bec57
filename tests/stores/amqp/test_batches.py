"""Many messages with one wait for their confirms: ``put_many``, and kombu's ``Producer.batch``."""

import json
import time

import kombu
import pytest
from kombu import exceptions

from kombu_hermes import StoreError, StoreUnavailable, UnknownPriority
from kombu_hermes.stores.values import Item

pytestmark = pytest.mark.xdist_group("rabbitmq")
needs_batches = pytest.mark.skipif(not hasattr(kombu.Producer, "batch"), reason="It came with kombu 5.7")


def entries(*queues):
    return [(queue, Item(b"%d" % index, 0)) for index, queue in enumerate(queues)]


@pytest.fixture
def producer(rabbit):
    with kombu.Connection(rabbit.url()) as connection:
        yield connection.Producer(routing_key="hermes")


def test_a_full_queue_refuses_only_its_own_messages(rabbit, open_broker):
    rabbit.fill("full")
    stored = []
    with pytest.raises(StoreUnavailable, match="'full'"):
        open_broker(rabbit.url()).store.put_many(entries("hermes", "full", "new", "hermes"), stored.append)
    assert stored == [0, 2, 3]
    assert [rabbit.take(queue).body for queue in ("hermes", "hermes", "new")] == [b"0", b"3", b"2"]


def test_what_comes_before_a_bad_name_is_stored(rabbit, open_broker):
    stored = []
    with pytest.raises(StoreError, match="cannot name"):
        open_broker(rabbit.url()).store.put_many(entries("hermes", "a\nb", "hermes"), stored.append)
    assert (stored, rabbit.depth("hermes")) == ([0], 1)


def test_a_batch_outlives_its_connection_and_its_delay_queues(rabbit, open_broker):
    store, stored = open_broker(rabbit.url()).store, []
    store.put_many(entries("hermes", "hermes"), stored.append)
    rabbit.drop_connections()
    store.put_many([("hermes", Item(b"x", 0, execute_at=time.time() + 100))] * 3, stored.append)
    store.delete("hermes")
    store.put_many([("hermes", Item(b"x", 0, execute_at=time.time() + 100))] * 3, stored.append)
    assert (stored, store.counts("hermes").delayed) == ([0, 1, 0, 1, 2, 0, 1, 2], 3)


@needs_batches
def test_a_batch_flushes_when_full_and_at_its_end_in_order(rabbit, producer):
    assert producer.supports_batch_publish
    with producer.batch(max_size=3):
        for number in range(5):
            producer.publish([number])
        assert rabbit.depth("hermes") == 3
        with pytest.raises(UnknownPriority):
            producer.publish([], priority=999)
    assert [json.loads(rabbit.take("hermes").body)["message"]["payload"][0] for _ in range(5)] == [*range(5)]


@needs_batches
def test_an_error_in_the_block_discards_what_was_not_flushed(rabbit, producer):
    private = kombu.Queue("private")

    def publish_and_fail():
        with producer.batch() as batch:
            for flush in (batch.flush, lambda: 1 / 0):
                producer.publish([])
                producer.publish("no task", routing_key="private", declare=[private])
                flush()

    with pytest.raises(ZeroDivisionError):
        publish_and_fail()
    producer.publish([])
    assert (rabbit.depth("hermes"), rabbit.take("private").body, rabbit.depth("private")) == (
        2,
        b"no task",
        0,
    )


@needs_batches
def test_a_failed_batch_says_what_was_stored_and_is_not_sent_again(rabbit, producer):
    producer.publish([])
    rabbit.limit("hermes", 4)

    def publish():
        with producer.batch(max_size=2):
            for number in range(6):
                producer.publish([number], retry=True)

    with pytest.raises(exceptions.BatchPublishError, match="Is it full") as caught:
        publish()
    assert (caught.value.stored, rabbit.depth("hermes")) == ([0, 1, 2], 4)
