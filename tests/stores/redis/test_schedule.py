"""Delayed messages: PHP's schedule, and ours."""

import threading
import time

import pytest

from kombu_hermes import Message
from kombu_hermes.stores.values import State
from tests.stores.redis.helpers import counts_of, look, php_body, put, take
from tests.support.waiting import wait_until

SOON = 0.1


def wait_until_due(redis_client):
    wait_until(lambda: not redis_client.zcount("hermes_schedule", time.time(), "+inf"))


def promote_as_php(redis_client):
    for body, _ in redis_client.zpopmin("hermes_schedule", 999):
        redis_client.sadd("hermes", body)


def test_only_what_php_can_run_goes_into_its_schedule(connect, redis_client):
    broker = connect(schedule_key="later")
    portable = {put(broker, "hermes", delay=60), put(broker, "high", delay=60)}
    put(broker, "hermes", delay=60, portable=False)
    put(broker, "private", delay=60)
    assert set(redis_client.zrange("later", 0, -1)) == portable
    assert [counts_of(broker, queue)[1] for queue in ("hermes", "high", "private")] == [2, 1, 1]


def test_phps_delayed_messages_go_to_priority_100_unchanged(broker, redis_client):
    redis_client.zadd("hermes_schedule", {php_body(1): 1, b"junk": 2, php_body(2): time.time() + 60})
    assert look(broker, "high", "private") == []
    assert {claim.body for claim in look(broker, "hermes")} == {php_body(1), b"junk"}
    assert redis_client.zrange("hermes_schedule", 0, -1) == [php_body(2)]


def test_ours_keeps_its_queue_even_when_the_promoter_has_never_heard_of_it(broker, connect, redis_client):
    body = put(broker, "high", delay=SOON)
    wait_until_due(redis_client)
    assert look(connect(priorities={100: "hermes"}), "hermes") == []
    assert redis_client.keys() == [b"high"]
    assert take(broker, "high").body == body


def test_one_that_php_promoted_is_not_promoted_again(broker, redis_client):
    body = put(broker, "high", delay=SOON)
    wait_until_due(redis_client)
    promote_as_php(redis_client)
    assert (counts_of(broker, "high"), list(broker.browser.scan("high", State.DELAYED))) == ((0, 0, 0, 0), [])
    assert [(claim.queue, claim.body) for claim in look(broker, "high", "hermes")] == [("hermes", body)]
    assert redis_client.keys("*:scheduled") + redis_client.keys("*:routes") == []


def test_notes_do_not_pile_up_where_only_php_promotes(broker, redis_client):
    for number in range(50):
        put(broker, "high", number, delay=60)
        promote_as_php(redis_client)
    assert redis_client.zcard("{high}:scheduled") == 1


@pytest.mark.parametrize("layout", ["set", "zset"])
def test_upkeep_promotes_our_schedule_for_php_to_see(connect, redis_client, layout):
    broker = connect(layout=layout)
    put(broker, "high", delay=SOON, portable=False)
    wait_until(lambda: broker.store.maintain(["high"]) or redis_client.exists("high"))
    assert counts_of(broker, "high") == (1, 0, 0, 0)


def test_a_delayed_message_keeps_its_lane(broker):
    put(broker, "private", 0)
    urgent = put(broker, "private", 9, delay=SOON, lane=9)
    wait_until(lambda: broker.store.maintain(["private"]) or counts_of(broker, "private")[0] == 2)
    assert take(broker, "private").body == urgent


@pytest.mark.parametrize("layout", ["set", "zset"])
@pytest.mark.parametrize("queue", ["hermes", "high", "private"])
def test_a_message_due_at_the_end_of_time_just_waits(connect, layout, queue):
    broker = connect(layout=layout)
    broker.store.put(queue, broker.pack(queue, Message("job", execute_at=1e300)))
    assert (look(broker, queue), counts_of(broker, queue)) == ([], (0, 1, 0, 0))


def test_one_step_promotes_a_bounded_number(broker, redis_client):
    redis_client.zadd("hermes_schedule", {php_body(number): number for number in range(1000)})
    look(broker, "hermes", limit=1)
    assert redis_client.zcard("hermes_schedule") == 1000 - 256


def test_promoters_side_by_side_with_php_move_each_message_once(connect, redis_client):
    bodies = [php_body(number) for number in range(3000)]
    redis_client.zadd("hermes_schedule", dict.fromkeys(bodies, 1))
    taken = []

    def python(broker):
        while claims := look(broker, "hermes", limit=50):
            taken.extend(claim.body for claim in claims)

    def php():
        while due := redis_client.zrange("hermes_schedule", 0, 0):
            if redis_client.zrem("hermes_schedule", *due):
                taken.extend(due)

    threads = [
        threading.Thread(target=php),
        *(threading.Thread(target=python, args=[connect()]) for _ in "ab"),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(taken) == sorted(bodies)


def test_each_queue_sees_and_purges_only_its_part_of_phps_schedule(broker, redis_client):
    redis_client.zadd("hermes_schedule", {php_body(number): time.time() + 60 for number in range(700)})
    high = {put(broker, "high", number, delay=60) for number in range(300)}
    assert {stored.body for stored in broker.browser.scan("high", State.DELAYED)} == high
    assert len(list(broker.browser.scan("hermes", State.DELAYED))) == counts_of(broker, "hermes")[1] == 700
    assert broker.store.purge("hermes") == 700
    assert set(redis_client.zrange("hermes_schedule", 0, -1)) == high
    assert broker.store.purge("high") == 300
    assert redis_client.keys() == []


def test_a_script_is_given_the_keys_of_every_queue_that_it_promotes_to(connect, redis_client, proxy):
    body = put(connect(), "high", delay=SOON)
    wait_until_due(redis_client)
    requests = []
    proxy.loses = requests.append
    look(connect(proxy.url, priorities={100: "hermes"}), "hermes")
    assert redis_client.smembers("high") == {body}
    assert b"\r\nhigh\r\n" in requests[-1] and b"\r\n{high}:scheduled\r\n" in requests[-1]
