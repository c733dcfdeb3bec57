"""Woken by CLIENT TRACKING, or else polling."""

import select

import pytest

from tests.stores.redis.helpers import consume, php_body, put, settle_down
from tests.support.waiting import wait_until


def is_woken(store):
    return bool(select.select([store.fileno()], [], [], 10)[0])


@pytest.mark.parametrize(
    ("layout", "command"),
    [("set", ["SADD", "hermes"]), ("set", ["ZADD", "hermes_schedule", 1]), ("zset", ["ZADD", "hermes", 0])],
)
def test_a_bare_write_wakes_the_consumer_every_time(connect, redis_client, layout, command):
    store = connect(layout=layout).store
    settle_down(store, "high", "hermes")
    for number in range(5):
        redis_client.execute_command(*command, php_body(number))
        assert is_woken(store)
        wait_until(lambda: store.refresh() or store.idle_seconds(["high", "hermes"]) == 0, timeout=2)
        assert [claim.body for claim in store.claim(["high", "hermes"], 9)] == [php_body(number)]
        store.refresh()
        assert store.idle_seconds(["high", "hermes"]) > 0  # Its own claim costs no second look.


def test_a_queue_known_to_be_empty_costs_no_command(broker, connect, redis_client):
    store = broker.store
    settle_down(store, "hermes")
    settle_down(store, "private")
    put(connect(), "private")
    assert is_woken(store)
    store.refresh()
    before = redis_client.info("stats")["total_commands_processed"]
    assert store.claim(["hermes"], 1) == []
    assert redis_client.info("stats")["total_commands_processed"] == before + 1
    assert store.idle_seconds(["hermes"]) > 0 == store.idle_seconds(["hermes", "private"])


@pytest.mark.parametrize("layout", ["set", "zset"])
@pytest.mark.parametrize("queue", ["hermes", "high", "private"])
def test_the_consumer_sleeps_no_longer_than_until_the_next_is_due(connect, layout, queue):
    store = connect(layout=layout).store
    settle_down(store, queue)
    put(connect(layout=layout), queue, delay=2)
    assert is_woken(store)
    store.refresh()
    assert store.claim([queue], 1) == []
    assert 0 < store.idle_seconds([queue]) <= 2.001


def test_tracking_survives_a_flush(broker, connect, redis_client):
    settle_down(broker.store, "hermes")
    redis_client.flushall()
    body = put(connect(), "hermes")
    assert consume(broker.store, "hermes", timeout=4).body == body


def test_a_lost_listener_is_replaced_under_a_new_descriptor(broker, connect, redis_client):
    store = broker.store
    settle_down(store, "hermes")
    for _ in range(3):
        old = store.fileno()
        redis_client.client_kill_filter(_type="pubsub")
        assert is_woken(store)
        store.refresh()
        assert store.claim(["hermes"], 1) == []
        assert store.fileno() not in (old, None)
    put(connect(), "hermes")
    assert is_woken(store)


def test_a_lost_reader_is_found_out_by_the_next_look(broker, connect, redis_client, monkeypatch):
    monkeypatch.setattr("kombu_hermes.stores.redis.waker.LONGEST_TRACKED_SLEEP", 0.1)
    settle_down(broker.store, "hermes")
    redis_client.client_kill_filter(_type="normal", skipme=True)
    body = put(connect(), "hermes")
    assert consume(broker.store, "hermes").body == body
    assert broker.store.claim(["hermes"], 1) == []
    put(connect(), "hermes")
    assert is_woken(broker.store)


def test_a_listener_gone_silent_is_replaced(connect, proxy):
    store = connect(proxy.url, health_check_interval=0.05).store
    settle_down(store, "hermes")
    [listener] = [relay for relay in proxy.relays if relay.subscribed]
    listener.silent = True
    wait_until(lambda: store.refresh() or store.fileno() is None)
    assert store.claim(["hermes"], 1) == []
    put(connect(), "hermes")
    assert is_woken(store)


@pytest.fixture(params=["unknown command", "acl", "hanging up"])
def refusing_url(request, start_redis):
    if request.param == "unknown command":
        return start_redis("--rename-command", "CLIENT", "").url()
    if request.param == "acl":
        return start_redis("--user", "default", "on", "nopass", "~*", "resetchannels", "+@all").url()
    proxy = request.getfixturevalue("proxy")
    proxy.loses = lambda data: "request" if b"TRACKING" in data else None
    return proxy.url


def test_where_tracking_is_refused_polling_slows_down_when_idle_and_is_announced_once(
    connect, refusing_url, caplog
):
    for _ in range(2):
        broker = connect(refusing_url, polling_interval=30)
        store = broker.store
        settle_down(store, "hermes")
    assert store.fileno() is None
    assert store.idle_seconds(["hermes"]) <= 0.01
    for _ in range(20):
        store.claim(["hermes"], 1, fresh=True)
    assert 20 < store.idle_seconds(["hermes"]) <= 30
    put(broker, "hermes")
    assert store.claim(["hermes"], 2, fresh=True)
    assert store.idle_seconds(["hermes"]) <= 0.005
    body = put(broker, "hermes", delay=0.1)
    assert consume(store, "hermes").body == body
    assert caplog.text.count("refuses CLIENT TRACKING") == 1


def test_a_health_check_interval_of_zero_sends_no_ping(connect, redis_client):
    store = connect(health_check_interval=0).store
    settle_down(store, "hermes")
    redis_client.config_resetstat()
    for _ in range(3):
        store.refresh()
    assert store.fileno() is not None and "cmdstat_ping" not in redis_client.info("commandstats")
