"""What lies in which key."""

import json
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kombu_hermes.errors import ConfigurationError, StoreError
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Failure, Item, State
from tests.stores.redis.helpers import counts_of, look, php_body, put, take

each_layout = pytest.mark.parametrize("layout", ["set", "zset"])


def test_each_priority_is_a_set_of_bare_bodies(broker, redis_client):
    high, normal = put(broker, "high"), put(broker, "hermes")
    assert {key: redis_client.smembers(key) for key in redis_client.scan_iter()} == {
        b"high": {high},
        b"hermes": {normal},
    }


def test_in_the_zset_layout_a_ready_body_is_due_by_any_clock_and_a_delayed_one_waits(connect, redis_client):
    broker = connect(layout="zset")
    ready, delayed = put(broker, "hermes"), put(broker, "hermes", delay=3600)
    assert redis_client.keys() == [b"hermes"]
    assert redis_client.zrangebyscore("hermes", 0, 1) == [ready]
    assert redis_client.zscore("hermes", delayed) == json.loads(delayed)["message"]["execute_at"]


def test_in_the_zset_layout_a_returned_message_keeps_its_place(connect):
    broker = connect(layout="zset")
    bodies = [put(broker, "hermes", number) for number in range(5)]
    for claim in reversed(look(broker, "hermes", limit=3)):
        broker.store.release(claim)
    assert [claim.body for claim in look(broker, "hermes")] == bodies


@each_layout
@pytest.mark.parametrize("queue", ["private", TRANSIENT_PREFIX + "reply"])
def test_our_own_queues_keep_order_and_equal_bodies(connect, layout, queue):
    broker = connect(layout=layout)
    bodies = [b"%d" % (number % 3) for number in range(30)]
    for body in bodies:
        broker.store.put(queue, Item(body, 0))
    broker.store.release(take(broker, queue))
    assert [claim.body for claim in look(broker, queue, limit=99)] == bodies


def test_a_queue_is_drained_whether_or_not_its_producer_knew_that_it_is_shared(connect):
    knows, does_not = connect(), connect(priorities={})
    for consumer in (knows, does_not):
        bodies = {put(knows, "high"), put(does_not, "high")}
        assert {claim.body for claim in look(consumer, "high")} == bodies


def test_a_deleted_queue_leaves_no_key(broker, redis_client):
    for queue in (TRANSIENT_PREFIX + "reply", "high", "hermes"):
        broker.store.declare(queue)
        for number in range(4):
            put(broker, queue, number)
            put(broker, queue, number, delay=60, portable=number % 2)
        failed, released, _ = look(broker, queue, limit=3)
        broker.store.fail(failed, Failure("why"))
        broker.store.release(released)
        broker.store.delete(queue)
        assert redis_client.keys() == []


def test_the_prefix_is_on_every_key_and_inside_the_braces(connect, redis_client):
    broker = connect(global_keyprefix="app:")
    for queue in ("high", "high", "private"):
        put(broker, queue)
    put(broker, "high", delay=60)
    take(broker, "high")
    broker.records.set("paused", "high", "1")
    broker.shutdown_signal().send()
    assert {key.decode() for key in redis_client.scan_iter()} == {
        "app:high",
        "{app:high}:claims",
        "{app:high}:leases",
        "{app:high}:scheduled",
        "{app:private}:ordered",
        "app:hermes_schedule",
        "{app:hermes_schedule}:routes",
        "app:hermes_shutdown",
        "app:kombu_hermes:queues",
        "app:kombu_hermes:records:paused",
    }


@each_layout
@pytest.mark.parametrize("queue", ["hermes", "private"])
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(body=st.binary() | st.sampled_from([b"", b"0 s - x", b'{"n": 12345678901234567890, "a": []}']))
def test_any_bytes_survive_every_move(connect, layout, queue, body):
    broker = connect(layout=layout, stats_key="stats" if layout == "zset" else None)
    broker.store.put(queue, Item(body, 0))
    broker.store.release(take(broker, queue), crashed=True)
    broker.store.fail(take(broker, queue), Failure("why"))
    assert broker.browser.revive(*broker.browser.scan(queue, State.FAILED))
    broker.store.forward(take(broker, queue), "php")
    assert take(broker, "php").body == body


@each_layout
def test_forwarding_writes_the_key_that_php_reads(connect, redis_client, layout):
    broker = connect(layout=layout)
    body = put(broker, "private", lane=5)
    broker.store.forward(take(broker, "private"), "php")
    assert (redis_client.spop("php", 9) if layout == "set" else redis_client.zrangebyscore("php", 0, 1)) == [
        body
    ]


def test_crashes_of_a_body_that_php_took_are_forgotten(broker, redis_client):
    put(broker, "hermes")
    broker.store.release(take(broker, "hermes"), crashed=True)
    redis_client.spop("hermes")
    assert look(broker, "hermes") == []
    assert redis_client.keys() == []


def test_the_counter_follows_every_way_in_and_out(connect, redis_client):
    broker = connect(layout="zset", stats_key="hermes_stats")

    def counted():
        return dict(redis_client.zrange("hermes_stats", 0, -1, withscores=True))

    redis_client.zadd("hermes", {php_body(type="mail"): 0})
    redis_client.zincrby("hermes_stats", 1, "mail")
    body = put(broker, "hermes", type="späť")
    broker.store.put("hermes", Item(body, 0))
    put(broker, "hermes", delay=60, type="mail")
    put(broker, "private", type="mail")
    assert counted() == {b"mail": 2, "späť".encode(): 1}
    mail, other = look(broker, "hermes")
    assert counted() == {b"mail": 1, "späť".encode(): 0}
    broker.store.release(mail)
    broker.store.forward(other, "php")
    assert counted() == {b"mail": 2, "späť".encode(): 1}
    broker.store.fail(broker.browser.seize(*broker.browser.scan("hermes", State.READY)), Failure("why"))
    assert counted()[b"mail"] == 1
    for state in (State.FAILED, State.DELAYED):
        assert broker.browser.revive(*broker.browser.scan("hermes", state))
    assert counted()[b"mail"] == 2
    for number in range(300):
        put(broker, "hermes", number, type="mail")
    assert broker.store.purge("hermes") == 302
    assert broker.browser.remove(*broker.browser.scan("php", State.READY))
    assert counted() == {b"mail": 0, "späť".encode(): 0}


def test_the_oldest_ready_message_is_dated_where_its_place_tells(connect, redis_client):
    broker = connect(layout="zset")
    for queue in ("hermes", "private"):
        before = time.time()
        put(broker, queue)
        between = time.time()
        put(broker, queue, lane=9)
        assert before - 0.001 < broker.store.counts(queue).oldest < between
    redis_client.zadd("hermes", {php_body(): 0})
    assert broker.store.counts("hermes").oldest is None


@pytest.mark.parametrize(
    ("layout", "command", "cause"),
    [
        ("set", "LPUSH hermes x", "kombu's own redis://"),
        ("zset", "LPUSH hermes x", "kombu's own redis://"),
        ("set", "ZADD hermes 0 x", "layout='zset'"),
        ("zset", "SADD hermes x", "layout='set'"),
        ("set", "SET hermes x", "Another program"),
    ],
)
def test_a_key_of_the_wrong_type_is_explained_and_left_alone(connect, redis_client, layout, command, cause):
    broker = connect(layout=layout)
    redis_client.execute_command(*command.split())
    before = redis_client.dump("hermes")
    store = broker.store
    for action in (store.declare, store.counts, store.purge, store.delete):
        with pytest.raises(StoreError, match=cause):
            action("hermes")
    for action in (put, look):
        with pytest.raises(StoreError, match=cause):
            action(broker, "hermes")
    assert redis_client.dump("hermes") == before


def test_a_key_of_the_wrong_type_holds_up_no_other_message(broker, redis_client):
    put(broker, "high")
    put(broker, "hermes")
    look(broker, "high", "hermes")
    put(broker, "private")
    for queue in ("high", "private"):
        redis_client.lpush(queue, "x")
    for leases in ("{high}:leases", "{hermes}:leases"):
        redis_client.zadd(leases, dict.fromkeys(redis_client.zrange(leases, 0, -1), 1))
    with pytest.raises(StoreError, match="'high' holds a list"):
        broker.store.maintain(["high", "hermes"])
    assert [claim.queue for claim in look(broker, "high", "hermes", "private")] == ["hermes", "private"]
    with pytest.raises(StoreError, match="'high' holds a list"):
        look(broker, "high", "hermes", "private")


def test_a_move_that_fails_half_way_loses_nothing(broker, redis_client):
    put(broker, "hermes")
    redis_client.set("{hermes}:leases", "x")
    with pytest.raises(StoreError, match="leases' holds a string"):
        look(broker, "hermes")
    redis_client.delete("{hermes}:leases")
    claim = take(broker, "hermes")
    redis_client.lpush("php", "x")
    with pytest.raises(StoreError, match="'php' holds a list"):
        broker.store.forward(claim, "php")
    assert counts_of(broker, "hermes") == (0, 0, 1, 0)


@pytest.mark.parametrize("queue", ["hermes_schedule", "{hermes}:leases", "kombu_hermes:queues"])
def test_a_queue_cannot_take_the_name_of_another_key(broker, queue):
    with pytest.raises(ConfigurationError, match="another use"):
        put(broker, queue)


def test_the_shutdown_signal_never_overwrites_a_queue(broker):
    put(broker, "hermes")
    with pytest.raises(StoreError):
        broker.shutdown_signal("hermes").send()
    assert counts_of(broker, "hermes") == (1, 0, 0, 0)


def test_keys_written_by_version_1_are_read(broker, redis_client):
    for line in Path(__file__).with_name("version1.jsonl").read_text().splitlines():
        redis_client.execute_command(*json.loads(line))
    assert broker.store.queues() == ["celery", "hermes", "high"]
    assert broker.records.all("paused") == {"celery": "1710000000"}
    [failed] = broker.browser.scan("hermes", State.FAILED)
    assert (failed.body, failed.failure.reason) == (b"failed", "why")
    broker.store.maintain(["celery", "hermes", "high"])
    claims = look(broker, "high", "hermes", "celery", limit=99)
    assert sorted((claim.queue, claim.body, claim.crashes, claim.redelivered) for claim in claims) == [
        ("celery", b"delayed", 0, False),
        ("celery", b"in flight", 3, True),
        ("celery", b"lane 9", 0, False),
        ("hermes", b"php's delayed", 0, False),
        ("hermes", b"returned", 2, True),
        ("high", b"our retry", 0, False),
        ("high", b"scheduled", 0, False),
    ]
