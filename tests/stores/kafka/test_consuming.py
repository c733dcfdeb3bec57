import json
import select
import time

import pytest

from kombu_hermes import Message
from kombu_hermes.errors import StoreError
from kombu_hermes.stores.kafka import delays
from kombu_hermes.stores.values import Copy, Failure
from tests.stores.kafka.cluster import HEARTBEAT, OFFSET_COMMIT, PRODUCE
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("kafka")


def test_only_the_lowest_unfinished_offset_is_committed_and_the_next_owner_skips_the_rest(kafka, open_orders):
    orders = open_orders()
    orders.put(*range(5))
    claims = orders.take(5)
    for number in (4, 0, 2):
        orders.store.ack(claims[number])
    wait_until(lambda: orders.counts_of() == (2, 0, 0))
    assert kafka.committed("orders").offset == 1

    orders.store.release(claims[3], crashed=True)
    orders.store.close()

    again = open_orders().take(2)
    assert (orders.ids(again), [each.crashes for each in again]) == (["1", "3"], [0, 1])


def test_what_is_taken_behind_a_slow_record_is_bounded(open_orders):
    orders = open_orders(max_uncommitted=10)
    orders.put(*range(1500))  # More than is read ahead, so the partition is paused and resumed.
    slow, *quick = orders.take(10)
    for claim in quick:
        orders.store.ack(claim)
    assert orders.look() == []

    orders.store.ack(slow)
    for start in range(10, 1500, 10):
        claims = orders.take(10)
        assert orders.ids(claims) == [str(n) for n in range(start, start + 10)]
        for claim in claims:
            orders.store.ack(claim)
    wait_until(lambda: orders.counts_of() == (0, 0, 0))


def test_a_claim_outlasts_a_rebalance_that_leaves_its_partition_here(kafka, orders, open_orders, caplog):
    orders.put("running")
    [running] = orders.take()
    kafka.refuse(OFFSET_COMMIT, "REBALANCE_IN_PROGRESS")
    wait_until(lambda: kafka.refuse(HEARTBEAT, "REBALANCE_IN_PROGRESS") or "may come again" in caplog.text)
    kafka.accept(HEARTBEAT)
    orders.put("next")

    [following] = orders.take()

    assert (orders.ids([following]), orders.store.renew([running])) == (["next"], [])
    for claim in (running, following):
        open_orders().store.ack(claim)  # As the lease thread does, through a store of its own.
    wait_until(lambda: kafka.committed("orders").offset == 2)


def test_php_joins_the_group_and_a_claim_that_it_took_over_settles_nothing(kafka, open_broker):
    kafka.create("hermes", partitions=2)
    broker = open_broker(kafka.url())
    store, claims = broker.store, []
    for partition in (0, 1):
        kafka.send_as_php("hermes", "job", str(partition), partition=partition)
    wait_until(lambda: claims.extend(store.claim(["hermes"], 2, fresh=True)) or len(claims) == 2)

    with kafka.consumer() as php:
        php.subscribe(["hermes"])
        record = wait_until(lambda: php.poll(0.1))
        [lost] = wait_until(lambda: store.renew(claims))
        assert lost.body == record.value()
        store.fail(lost, Failure("late"))
        store.replace(lost, [Copy(broker.pack("hermes", Message("job")))])
        for claim in claims:
            store.ack(claim)
        wait_until(lambda: store.counts("hermes").ready == 1)
        php.commit(record, asynchronous=False)
        assert (store.counts("hermes").ready, store.counts("hermes").failed) == (0, 0)


def test_a_queue_that_is_no_longer_watched_is_left_once_its_claims_are_settled(kafka, orders):
    orders.put("running", "waiting")
    [running] = orders.take()
    orders.store.unwatch("orders")
    orders.store.ack(running)
    with kafka.consumer() as php:
        php.subscribe(["orders"])
        assert wait_until(lambda: php.poll(0.1)).key() == b"waiting"


def test_a_record_wakes_a_watcher_and_is_not_handed_out_until_that_is_committed(kafka, orders):
    store = orders.store
    store.watch("orders")
    kafka.refuse(OFFSET_COMMIT, "GROUP_AUTHORIZATION_FAILED")
    orders.put("job")
    assert select.select([store.fileno()], [], [], 30)[0]
    with pytest.raises(StoreError, match="GROUP_AUTHORIZATION_FAILED"):
        orders.take()
    assert [each.crashes for each in orders.take()] == [0]
    assert json.loads(kafka.committed("orders").metadata)["open"] == {"0": 1}


def test_a_failure_that_kafka_refuses_leaves_the_record_unfinished(kafka, orders):
    body = kafka.send_as_php("orders", "job", "7")
    [claim] = orders.take()
    kafka.refuse(PRODUCE, "INVALID_RECORD")
    with pytest.raises(StoreError):
        orders.store.fail(claim, Failure("why"))
    assert orders.counts_of() == (1, 0, 0)

    orders.store.fail(claim, Failure("why", "where", 1710000000.5, expires_at=1))

    [record] = kafka.records("orders-failed")
    assert (record.key(), record.value()) == (b"7", body)
    reason = {"v": 1, "reason": "why", "traceback": "where", "failed_at": 1710000000.5}
    assert json.loads(dict(record.headers())["hermes-failure"]) == reason


def test_each_delay_waits_in_the_slowest_partition_that_will_not_make_it_late(kafka, orders):
    kafka.create("orders-hermes-delays", partitions=12)
    for seconds in (7, 60, 500, 3600, 30_000, 10**8):
        orders.put(seconds, execute_at=time.time() + seconds)
    placed = {each.partition(): int(each.key()) for each in kafka.records("orders-hermes-delays")}
    assert placed == {0: 7, 1: 60, 2: 500, 3: 3600, 4: 30_000, 5: 10**8}
    assert (kafka.records("orders"), orders.counts_of()) == ([], (0, 6, 0))


def test_a_delay_moves_through_the_partitions_and_no_longer_one_holds_it_back(kafka, orders, monkeypatch):
    monkeypatch.setattr(delays, "_WAITS", (0.2, 1, 1000, 2000))
    now = time.time()
    orders.put("long", execute_at=now + 900)
    kafka.send_as_php("orders", "job", "php-long", execute_at=now + 5000)
    kafka.send_as_php("orders", "job", "php-short", execute_at=now + 2.5)
    orders.put("short", execute_at=now + 2.5)

    first = orders.take()
    assert time.time() >= now + 2.5
    assert sorted(orders.ids(first + orders.take())) == ["php-short", "short"]
    wait_until(lambda: orders.counts_of() == (2, 2, 0))


def test_a_delayed_record_of_version_1_or_with_no_header_reaches_its_queue(kafka, orders):
    header = {"hermes-delay": b'{"v": 1, "due": 1710000600.5, "until": 1710000512.0}'}
    kafka.send("orders-hermes-delays", b"old", partition=3, headers=header)
    kafka.send("orders-hermes-delays", b"bare", partition=3)
    assert [each.body for each in orders.take(2)] == [b"old", b"bare"]


def test_a_delayed_record_that_its_topic_refuses_for_size_goes_to_failed(kafka, orders):
    kafka.send("orders-hermes-delays", b"large", partition=0)
    kafka.refuse(PRODUCE, *["MSG_SIZE_TOO_LARGE"] * 2)
    orders.store.watch("orders")
    wait_until(lambda: orders.counts_of() == (0, 0, 1))
