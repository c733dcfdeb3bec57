"""The layouts of efabrica's drivers: a list, and a sorted set with a schedule."""

import time

import pytest

from kombu_hermes import StoreError
from kombu_hermes.stores.values import Item, State
from tests.stores import test_contract, test_lines
from tests.stores.redis.helpers import PRIORITIES, consume, counts_of, look, php_body, put, settle_down, take
from tests.support.php import Php
from tests.support.waiting import wait_until

LIST, SORTED = {"layout": "list"}, {"layout": "zset", "schedule_key": "later"}
each_driver = pytest.mark.parametrize("options", [LIST, SORTED], ids=["list", "zset"])


@each_driver
def test_both_sides_take_messages_first_in_first_out_and_none_early(redis_url, connect, options):
    php, broker = Php(redis_url, PRIORITIES, **options), connect(**options)

    def send_four():
        for number in (0, 2):
            php.emit("job", {"n": number})
            put(broker, "hermes", number + 1)

    put(broker, "hermes", 9, delay=86400)
    send_four()
    assert [event["payload"]["n"] for event in php.drain()] == [0, 1, 2, 3]
    send_four()
    broker.store.release(take(broker, "hermes"), crashed=True)
    claims = look(broker, "hermes")
    assert (test_contract.numbers(broker, claims), claims[0].crashes) == ([0, 1, 2, 3], 1)
    assert counts_of(broker, "hermes") == (0, 1, 4, 0)


@each_driver
@pytest.mark.parametrize("queue", ["hermes", "high"])
def test_a_delayed_message_wakes_the_consumer_of_its_queue(connect, options, queue):
    broker = connect(**options)
    settle_down(broker.store, "high", "hermes")
    body = put(broker, queue, delay=0.1)
    claim = consume(broker.store, "high", "hermes")
    assert (claim.queue, claim.body) == (queue, body)


def test_due_messages_in_the_sorted_set_drivers_schedule_are_seen_and_run(connect, redis_client):
    broker = connect(**SORTED)
    redis_client.zadd("later", {php_body(number): time.time() - 10 + number for number in range(10)})
    assert counts_of(broker, "hermes")[1] == len(list(broker.browser.scan("hermes", State.DELAYED))) == 10
    assert [claim.body for claim in look(broker, "hermes")] == [php_body(number) for number in range(10)]


def test_the_doctor_notices_that_schedule_when_it_is_not_named(connect, redis_client):
    redis_client.zadd("later_schedule", {php_body(): 1})
    [finding] = connect(layout="zset").store.checks([])["key prefix"]()
    assert "schedule_key=later_schedule" in finding.fix


@each_driver
@pytest.mark.parametrize(
    "promise",
    [
        test_lines.test_blocked_messages_leave_by_their_order_ahead_of_newer_ones,
        test_lines.test_waiting_keeps_the_count_of_crashes,
    ],
)
def test_lines_work_as_in_the_other_layouts(connect, options, promise):
    promise(connect(**options), "hermes")


def test_a_list_can_be_searched_and_changed_while_it_is_read(connect, redis_client):
    broker, bodies = connect(**LIST), [php_body(number) for number in range(300)]
    redis_client.rpush("hermes", *bodies)
    seen = []
    for stored in broker.browser.scan("hermes", State.READY):
        seen.append(stored.body)
        if len(seen) % 2:
            assert broker.browser.remove(stored) and not broker.browser.remove(stored)
    assert seen == bodies
    broker.store.forward(broker.browser.seize(stored), "php")
    assert (redis_client.lrange("php", 0, -1), broker.store.purge("hermes")) == (bodies[-1:], 149)


def test_equal_bodies_stay_apart_in_a_list(connect):
    broker = connect(**LIST)
    broker.store.put_many([("hermes", Item(b"same", 0))] * 2, lambda index: None)
    for claim in look(broker, "hermes"):
        broker.store.lines.block(claim, "a" * 32, 1.0)
    wait_until(lambda: broker.store.lines.unblock("hermes", "a" * 32) is None)
    assert [claim.body for claim in look(broker, "hermes")] == [b"same"] * 2


@pytest.mark.parametrize(
    ("command", "driver"),
    [
        ("RPUSH hermes x", "RedisProxyListDriver.*layout='list'"),
        ("ZADD hermes 0 x", "REMP.*RedisProxySortedSetDriver.*schedule_key"),
        ("XADD hermes * body x", "RedisProxyStreamDriver.*not supported"),
    ],
)
def test_a_key_of_another_type_names_the_drivers_that_write_it(broker, redis_client, command, driver):
    redis_client.execute_command(*command.split())
    for action in (put, look):
        with pytest.raises(StoreError, match=driver):
            action(broker, "hermes")


@pytest.mark.parametrize("evidence", ["another queue", "an earlier look", "a worker", "a producer"])
def test_no_set_is_made_where_php_was_seen_to_keep_a_list(connect, redis_client, evidence):
    if evidence == "another queue":
        redis_client.rpush("high", php_body())
    elif evidence == "an earlier look":
        redis_client.rpush("hermes", php_body())
        with pytest.raises(StoreError):
            put(connect(), "hermes")
    elif evidence == "a worker":
        connect(**LIST).store.declare("hermes")
    else:
        put(connect(**LIST), "hermes")
    redis_client.delete("hermes")

    with pytest.raises(StoreError, match=r"Nothing was sent.*layout='list'"):
        put(connect(), "hermes")
    assert not redis_client.exists("hermes")
    put(connect(), "private")

    redis_client.delete("high")
    put(connect(layout="set"), "hermes")
    assert redis_client.type("hermes") == b"set"
