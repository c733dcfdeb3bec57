"""The store, when Redis or the way to it breaks."""

import traceback

import pytest

from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores.redis import steps
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Failure, Item
from tests.stores.redis.helpers import consume, counts_of, look, put, settle_down, take
from tests.support.processes import free_port
from tests.support.waiting import wait_until


def test_claims_and_wake_ups_outlast_a_restart(start_redis, connect):
    server = start_redis("--appendonly", "yes", "--appendfsync", "always")
    broker = connect(server.url())
    put(broker, "hermes")
    held = take(broker, "hermes")
    settle_down(broker.store, "hermes")
    server.kill()
    for action in (put, look):
        with pytest.raises(StoreUnavailable, match=f"Cannot reach Redis at 127.0.0.1:{server.port}"):
            action(broker, "hermes")
    server.start()
    assert broker.store.renew([held]) == []
    broker.store.ack(held)
    body = put(broker, "hermes")
    assert consume(broker.store, "hermes").body == body
    assert counts_of(broker, "hermes") == (0, 0, 1, 0)


def test_a_connection_that_died_while_idle_costs_no_error(broker, redis_client):
    put(broker, "private")
    redis_client.client_kill_filter(_type="normal", skipme=True)
    put(broker, "private")
    assert counts_of(broker, "private")[0] == 2


@pytest.mark.parametrize("watched", [False, True])
def test_a_claim_whose_reply_is_lost_gets_the_same_messages_at_once(connect, proxy, watched):
    broker = connect(proxy.url)
    if watched:
        settle_down(broker.store, "high", "hermes")
    look(broker, "hermes")
    for number, queue in enumerate(["high", "hermes", "hermes", "hermes"]):
        put(broker, queue, number)
    pending = proxy.lose("reply", steps.CLAIM.sha)
    claims = look(broker, "high", "hermes", limit=3)
    assert (pending, [claim.queue for claim in claims]) == ([], ["high", "hermes", "hermes"])
    for claim in claims:
        broker.store.ack(claim)
    assert (counts_of(broker, "high"), counts_of(broker, "hermes")) == ((0, 0, 0, 0), (1, 0, 0, 0))


def test_a_claim_that_never_arrives_returns_when_its_lease_ends(connect, proxy):
    broker = connect(proxy.url, visibility_timeout=0.1)
    look(broker, "hermes")
    body = put(broker, "hermes")
    proxy.lose("reply", steps.CLAIM.sha, times=2)
    with pytest.raises(StoreUnavailable):
        look(broker, "hermes")
    [claim] = wait_until(lambda: broker.store.maintain(["hermes"]) or look(broker, "hermes"))
    assert (claim.body, claim.redelivered) == (body, True)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_an_ack_cut_off_can_be_repeated(connect, proxy, lost):
    broker = connect(proxy.url)
    put(broker, "hermes")
    claim = take(broker, "hermes")
    proxy.lose(lost, steps.ACK.sha, times=2)
    with pytest.raises(StoreUnavailable):
        broker.store.ack(claim)
    broker.store.ack(claim)
    assert counts_of(broker, "hermes") == (0, 0, 0, 0)


def test_a_put_whose_reply_is_lost_is_stored_once(connect, proxy):
    broker = connect(proxy.url)
    put(broker, "private")
    pending = proxy.lose("reply", b":ordered")
    put(broker, "private")
    assert (pending, counts_of(broker, "private")[0]) == ([], 2)


def test_a_server_that_stops_answering_is_given_up_on(connect, proxy):
    broker = connect(proxy.url, socket_timeout=0.2)
    broker.store.connect()
    proxy.relays[0].silent = True
    with pytest.raises(StoreUnavailable, match="Timeout"):
        put(broker, "hermes")


def test_flushed_scripts_are_sent_again(broker, redis_client):
    settle_down(broker.store, "private")
    for number in range(2):
        redis_client.script_flush()
        put(broker, "private", number)
        broker.store.ack(consume(broker.store, "private"))
    assert counts_of(broker, "private") == (0, 0, 0, 0)


@pytest.mark.parametrize("layout", ["set", "zset"])
def test_a_full_redis_refuses_new_messages_and_can_still_be_drained(start_redis, connect, layout):
    server = start_redis()
    broker = connect(server.url(), layout=layout)
    store = broker.store
    for number in range(4):
        put(broker, "hermes", number)
    put(broker, "private", delay=0.05)
    with server.client() as client:
        client.config_set("maxmemory", 1)
    for queue, delay in [("hermes", None), ("high", 60), ("private", None)]:
        with pytest.raises(StoreUnavailable, match="out of memory"):
            put(broker, queue, delay=delay)

    store.declare("hermes")
    broker.records.set("bindings", "a", "b")
    put(broker, TRANSIENT_PREFIX + "reply")
    store.watch("hermes")
    acked, released, failed, forwarded = claims = store.claim(["hermes"], 9)
    assert store.renew(claims) == []
    store.ack(acked)
    store.release(released)
    store.fail(failed, Failure("why"))
    store.forward(forwarded, "php")
    store.maintain(["hermes"])
    store.ack(take(broker, "private"))
    assert (counts_of(broker, "hermes"), counts_of(broker, "php")) == ((1, 0, 0, 1), (1, 0, 0, 0))


def test_a_replica_is_unavailable_until_it_is_promoted(start_redis, connect, redis_server):
    replica = start_redis("--replicaof", "127.0.0.1", redis_server.port, "--repl-diskless-sync-delay", 0)
    broker = connect(replica.url())
    broker.store.watch("hermes")
    for action in (put, look):
        with pytest.raises(StoreUnavailable):
            action(broker, "hermes")
    with replica.client() as client:
        wait_until(lambda: "loading:1" not in str(client.info()) and client.replicaof("NO", "ONE"))
    assert put(broker, "hermes") == take(broker, "hermes").body


@pytest.mark.parametrize(
    "settings",
    [
        ("--rename-command", "EVAL", "", "--rename-command", "EVALSHA", ""),
        ("--user", "default", "on", "nopass", "~*", "+@all", "-@scripting"),
    ],
    ids=["unknown command", "acl"],
)
def test_a_server_without_lua_is_refused_clearly(start_redis, connect, settings):
    broker = connect(start_redis(*settings).url())
    with pytest.raises(StoreError, match="does not run Lua") as caught:
        broker.store.connect()
    assert not isinstance(caught.value, StoreUnavailable)


def test_an_error_that_quotes_its_command_does_not_show_the_body(start_redis, connect):
    broker = connect(start_redis("--rename-command", "SADD", "").url())
    item = Item(b"hunter2", 0)
    with pytest.raises(StoreError, match="unknown command") as caught:
        broker.store.put("hermes", item)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_cluster_is_refused_clearly(start_redis, connect):
    broker = connect(start_redis("--cluster-enabled", "yes", "--cluster-port", free_port()).url())
    with pytest.raises(StoreError, match="Cluster"):
        look(broker, "hermes")


def test_leases_go_by_the_clock_of_redis(connect, monkeypatch):
    holder, other = connect(), connect()
    put(holder, "hermes")
    monkeypatch.setattr("time.time", lambda: 0.0)
    holder.store.renew([take(holder, "hermes")])
    monkeypatch.setattr("time.time", lambda: 9e9)
    other.store.maintain(["hermes"])
    assert counts_of(other, "hermes") == (0, 0, 1, 0)


def test_with_no_visibility_timeout_a_claim_never_returns(connect, redis_client):
    broker = connect(visibility_timeout=0)
    put(broker, "hermes")
    broker.store.renew([take(broker, "hermes")])
    assert redis_client.zrange("{hermes}:leases", 0, -1, withscores=True)[0][1] == float("inf")


def test_one_upkeep_returns_all_that_a_dead_worker_held(connect, redis_client):
    broker = connect(visibility_timeout=0.01)
    redis_client.sadd("hermes", *range(1500))
    assert len(look(broker, "hermes", limit=9999)) == 1000
    wait_until(lambda: not redis_client.zcount("{hermes}:leases", broker.records.now(), "+inf"))
    broker.store.maintain(["hermes"])
    assert counts_of(broker, "hermes") == (1500, 0, 0, 0)
