"""What Hermes's layouts and Laravel's have in common."""

import select
import time

import pytest

from kombu_hermes import Message, StoreError
from kombu_hermes.stores.redis.scripts import MOST_BYTES
from kombu_hermes.stores.values import State
from tests.stores.redis.helpers import consume, counts_of, look, put, settle_down, take
from tests.support.waiting import wait_until

LINE = "a" * 32
SHARED_KEYS = {"hermes-redis": "high", "laravel-redis": "queues:high"}

each_store = pytest.mark.parametrize("scheme", list(SHARED_KEYS))
both_kinds = pytest.mark.parametrize("queue", ["hermes", "celery"])


def entries_for(broker, queues, padding=0):
    messages = (Message("job", {"n": number, "pad": "x" * padding}) for number in range(len(queues)))
    return [(queue, broker.pack(queue, message)) for queue, message in zip(queues, messages, strict=True)]


def calls(client):
    return {
        name.removeprefix("cmdstat_"): each["calls"] for name, each in client.info("commandstats").items()
    }


@each_store
@both_kinds
def test_blocking_works_on_a_full_redis_and_costs_no_attempt(start_redis, connect, scheme, queue):
    server = start_redis()
    broker = connect(server.url(scheme))
    body = put(broker, queue)
    with server.client() as client:
        client.config_set("maxmemory", 1)
    for _ in range(3):
        broker.store.lines.block(take(broker, queue), LINE, 5.0)
        assert broker.store.lines.unblock(queue, LINE) == 5.0
    assert take(broker, queue).body == body


@each_store
@both_kinds
def test_blocking_wakes_no_consumer(redis_server, connect, scheme, queue):
    broker, idle = (connect(redis_server.url(scheme)) for _ in range(2))
    put(broker, queue)
    claim = take(broker, queue)
    settle_down(idle.store, queue)
    broker.store.lines.block(claim, LINE, 5.0)
    select.select([idle.store.fileno()], [], [], 0.05)
    idle.store.refresh()
    assert idle.store.idle_seconds([queue]) > 0
    broker.store.lines.unblock(queue, LINE)
    assert consume(idle.store, queue).body == claim.body


def test_every_line_is_named_however_long_the_others_are(broker):
    lines = [LINE] * 300 + [f"{number:032x}" for number in range(300)]
    broker.store.put_many(entries_for(broker, ["celery"] * 600), lambda index: None)
    for claim, line in zip(look(broker, "celery", limit=600), lines, strict=True):
        broker.store.lines.block(claim, line, 5.0)
    assert broker.store.lines.names("celery") == sorted(set(lines))


@each_store
def test_a_batch_keeps_its_order_in_few_commands(redis_server, redis_client, connect, scheme):
    broker, stored = connect(redis_server.url(scheme)), []
    entries = entries_for(broker, ["celery"] * 500 + ["hermes"] * 50 + ["high", "hermes"])
    entries[-1][1].execute_at = entries[-2][1].execute_at = 4e9
    redis_client.script_flush()
    redis_client.config_resetstat()
    broker.store.put_many(entries, stored.append)
    assert stored == list(range(552)) and calls(redis_client)["zadd"] < 5
    assert [claim.body for claim in look(broker, "celery", limit=999)] == [e[1].body for e in entries[:500]]
    assert (counts_of(broker, "hermes"), counts_of(broker, "high")) == ((50, 1, 0, 0), (0, 1, 0, 0))
    assert "celery" in broker.store.queues()


def test_a_slots_holder_is_looked_for_among_large_jobs_a_few_at_a_time(redis_server, redis_client, connect):
    broker, claims = connect(redis_server.url("laravel-redis")), []
    broker.store.put_many(entries_for(broker, ["hermes"] * 12, MOST_BYTES // 2), lambda index: None)
    wait_until(lambda: claims.extend(look(broker, "hermes")) or len(claims) == 12)
    lines = broker.store.lines
    broker.store.ack(gone := claims.pop())
    assert all(lines.is_held("hermes", lines.mark(each)) for each in claims)
    redis_client.config_resetstat()
    assert not lines.is_held("hermes", lines.mark(gone))
    assert calls(redis_client).get("evalsha", 0) >= 2


def test_a_batch_is_split_by_bytes(broker, redis_client):
    redis_client.config_resetstat()
    broker.store.put_many(entries_for(broker, ["celery"] * 6, MOST_BYTES // 3), lambda index: None)
    assert (calls(redis_client)["zadd"], counts_of(broker, "celery")[0]) == (3, 6)


@each_store
def test_a_batch_that_is_partly_refused_says_what_was_stored(redis_server, redis_client, connect, scheme):
    broker, stored = connect(redis_server.url(scheme)), []
    redis_client.set(SHARED_KEYS[scheme], "text")
    with pytest.raises(StoreError, match=r"high. holds a string"):
        broker.store.put_many(entries_for(broker, ["hermes", "high", "high", "celery"]), stored.append)
    assert stored == [0, 3]


@each_store
@both_kinds
def test_large_messages_move_a_few_at_a_time(redis_server, connect, monkeypatch, scheme, queue):
    monkeypatch.setattr("kombu_hermes.stores.redis.scripts._REPEAT_SECONDS", 0)
    broker = connect(redis_server.url(scheme), visibility_timeout=3600)
    brief = connect(redis_server.url(scheme), visibility_timeout=0.001)
    entries = entries_for(broker, [queue] * 5, MOST_BYTES // 2)
    broker.store.put_many(entries, lambda index: None)
    assert len(list(broker.browser.scan(queue, State.READY))) == 5
    batches = [look(broker, queue) for _ in range(3)]
    assert list(map(len, batches)) == [2, 2, 1]

    assert brief.store.renew([claim for batch in batches for claim in batch]) == []
    due = time.time() + 0.01
    wait_until(lambda: broker.records.now() > due)
    broker.store.maintain([queue])
    assert counts_of(broker, queue) == (2, 0, 3, 0)


@each_store
@both_kinds
def test_large_delayed_messages_are_promoted_a_few_at_a_time(
    redis_server, redis_client, connect, scheme, queue
):
    broker = connect(redis_server.url(scheme))
    for _, item in entries_for(broker, [queue] * 5, MOST_BYTES // 2):
        item.execute_at = 4e9
        broker.store.put(queue, item)
    for key in redis_client.scan_iter(_type="zset"):
        redis_client.zadd(key, dict.fromkeys(redis_client.zrange(key, 0, -1), 1))
    assert len(look(broker, queue)) == 2
    assert counts_of(broker, queue) == (0, 3, 2, 0)
