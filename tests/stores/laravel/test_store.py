"""Laravel's keys, seen from a plain Redis client."""

import json
import math
import time

import pytest

from kombu_hermes import ConfigurationError, Message, NotSupported, StoreError
from kombu_hermes.stores.laravel import steps
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Failure, State
from tests.formats.test_laravel import RECORDED
from tests.store_fixtures.redis import RedisServer
from tests.stores.laravel.conftest import KEY, lapse, take
from tests.stores.redis.proxy import Proxy

JOB = RECORDED["string-job"]


def put(broker, queue="default", **fields):
    broker.store.put(queue, broker.pack(queue, Message("job", **fields)))


def failed(broker):
    return list(broker.browser.scan("default", State.FAILED))


@pytest.mark.parametrize("job", [JOB, JOB + b"\r\n", RECORDED["py-no-attempts"]], ids=range(3))
def test_a_reservation_adds_an_attempt_and_changes_no_data(broker, redis_client, job):
    redis_client.rpush(KEY, job)
    [claim] = take(broker)
    [(member, score)] = redis_client.zrange(f"{KEY}:reserved", 0, -1, withscores=True)
    assert claim.body == job
    assert (repr(json.loads(member)["data"]), json.loads(member)["attempts"]) == (
        repr(json.loads(job)["data"]),
        1,
    )
    assert score == pytest.approx(time.time() + 30, abs=20)


def test_only_a_crash_costs_an_attempt_and_failed_holds_the_first_bytes(broker, redis_client):
    redis_client.rpush(KEY, JOB)
    broker.store.release(take(broker)[0])
    [claim] = take(broker)
    assert claim.body == JOB
    broker.store.release(claim, crashed=True)
    take(broker)
    lapse(redis_client)
    [claim] = take(broker)
    assert (broker.unpack(claim).message.retries, claim.crashes, claim.body.count(b"kombuDelivery")) == (
        2,
        2,
        1,
    )
    broker.store.fail(claim, Failure("why"))
    assert [each.body for each in failed(broker)] == [JOB]


def test_equal_jobs_are_reserved_apart_and_a_repeated_release_does_nothing(broker, redis_client):
    redis_client.rpush(KEY, JOB, JOB)
    first, _ = take(broker)
    broker.store.release(first)
    take(broker)
    broker.store.release(first)
    assert (redis_client.llen(KEY), redis_client.zcard(f"{KEY}:reserved")) == (0, 2)


def test_notify_has_one_entry_for_each_ready_job(broker, redis_client):
    store, browser = broker.store, broker.browser

    def check(ready, key=KEY):
        assert (redis_client.llen(key), redis_client.llen(f"{key}:notify")) == (ready, ready)

    for _ in range(5):
        put(broker)
    put(broker, execute_at=time.time() + 3600)
    check(5)
    released, forwarded, _ = take(broker, limit=3)
    check(2)
    store.release(released)
    store.forward(forwarded, "php")
    check(1, "laravel_database_queues:php")
    lapse(redis_client)
    store.maintain(["default"])
    browser.revive(next(browser.scan("default", State.DELAYED)))
    check(5)
    browser.remove(next(browser.scan("default", State.READY)))
    browser.seize(next(browser.scan("default", State.READY)))
    check(3)
    store.purge("default")
    check(0)


def test_unreadable_and_oversized_jobs_are_kept_in_failed(laravel_url, open_broker, redis_client):
    broker = open_broker(laravel_url, max_message_bytes=1000)
    bad = [b"hello", b"hello", b"", b"{}", b"[1]", b"\xff", RECORDED["py-lone-surrogate"], JOB + b" " * 1000]
    redis_client.rpush(KEY, *bad, JOB)
    *refused, good = take(broker)
    assert good.body == JOB and all(claim.problem for claim in refused)
    for claim in refused:
        broker.store.fail(claim, Failure(claim.problem))
    assert sorted(each.body for each in failed(broker)) == sorted(bad)
    assert sum("max_message_bytes" in each.failure.reason for each in failed(broker)) == 1


def test_a_key_of_the_wrong_type_loses_no_job(broker, redis_client):
    redis_client.rpush(KEY, JOB, JOB)
    [claim] = take(broker, limit=1)
    redis_client.set("laravel_database_queues:php", "text")
    with pytest.raises(StoreError, match='queues:php" holds a string, where Laravel keeps a list'):
        broker.store.forward(claim, "php")
    redis_client.set(f"{KEY}:notify", "text")
    with pytest.raises(StoreError, match='default:notify" holds a string'):
        take(broker)
    assert (redis_client.llen(KEY), redis_client.zcard(f"{KEY}:reserved")) == (1, 1)


def test_a_full_redis_can_be_drained(tmp_path, open_broker):
    with RedisServer(tmp_path) as server, server.client() as client:
        broker = open_broker(server.url("laravel-redis"))
        put(broker)
        client.config_set("maxmemory", 1)
        broker.store.declare("default")
        claims = take(broker)
        assert broker.store.renew(claims) == []
        broker.store.ack(claims[0])
        assert client.keys("queues:*") == []


@pytest.mark.parametrize("watched", [False, True])
def test_a_claim_whose_reply_is_lost_gets_the_same_jobs_with_no_attempt_spent(
    redis_server, redis_client, open_broker, watched
):
    with Proxy(redis_server.port) as proxy:
        broker = open_broker(proxy.url.replace("hermes", "laravel"), global_keyprefix="laravel_database_")
        if watched:
            broker.store.watch("default")
        redis_client.rpush(KEY, JOB)
        take(broker)
        jobs = [b'{"job":"A","data":%d}' % number for number in range(20)]
        redis_client.rpush(KEY, "bad", *jobs, "worse", "worst")
        pending = proxy.lose("reply", steps.CLAIM.sha)
        assert ([claim.body for claim in take(broker, limit=21)], pending) == (jobs, [])
        pending = proxy.lose("reply", steps.CLAIM.sha)
        take(broker, limit=1)
        assert (sorted(each.body for each in failed(broker)), pending) == ([b"bad", b"worse", b"worst"], [])


def test_a_visibility_timeout_of_zero_lets_no_reservation_lapse(laravel_url, open_broker, redis_client):
    broker = open_broker(laravel_url, visibility_timeout=0)
    put(broker)
    take(broker)
    assert redis_client.zrange(f"{KEY}:reserved", 0, -1, withscores=True)[0][1] == math.inf
    lapse(redis_client)
    assert take(broker) == []


def test_a_scan_misses_nothing_while_its_reader_removes_jobs(broker, redis_client):
    jobs = [b'{"job":"A","data":%d}' % number for number in range(350)]
    redis_client.rpush(KEY, *jobs)
    seen = []
    for stored in broker.browser.scan("default", State.READY):
        seen.append(stored.body)
        if len(seen) % 2:
            broker.browser.remove(stored)
    assert seen == jobs


def test_queues_are_found_by_any_of_their_keys(redis_server, redis_client, open_broker):
    broker = open_broker(redis_server.url("laravel-redis"), global_keyprefix="a[*]:")
    redis_client.rpush("a[*]:queues:ready", JOB)
    redis_client.rpush("a[*]:queues:drained:notify", 1)
    redis_client.rpush("other:queues:theirs", JOB)
    redis_client.zadd("a[*]:queues:later:delayed", {JOB: 1})
    broker.store.put_failed("broken", broker.pack("broken", Message("job")), Failure("why"))
    put(broker, "celery")
    assert broker.store.queues() == ["broken", "celery", "later", "ready"]


def test_celerys_own_queues_never_touch_laravels_keys(broker, redis_client):
    for queue in ("celery", "celery.backend", "w@host.dq2", "private", TRANSIENT_PREFIX + "reply"):
        put(broker, queue)
        broker.store.forward(take(broker, queue)[0], "php")
        [stored] = broker.browser.scan(queue, State.FAILED)
        assert "different formats" in stored.failure.reason
    assert redis_client.keys("laravel_database_queues:*") == []


def test_version_1_of_the_stored_layout_is_read(broker, redis_client):
    marked = JOB[:-1] + b', "attempts":3, "kombuDelivery":"2:ab12"}'
    redis_client.zadd(f"{KEY}:reserved", {marked: 1})
    redis_client.hset("laravel_database_kombu_hermes:laravel:failed:default", "ab", JOB)
    reason = '{"v":1,"reason":"why","traceback":null,"failed_at":5}'
    redis_client.hset("laravel_database_kombu_hermes:laravel:reasons:default", "ab", reason)
    [claim] = take(broker)
    assert (claim.crashes, broker.unpack(claim).message.retries) == (2, 3)
    assert [(each.body, each.failure) for each in failed(broker)] == [(JOB, Failure("why", None, 5))]


def test_version_1_of_a_blocked_job_is_read(broker, redis_client):
    line = "79faa695758c64786013cb8d855a9309"
    ticket = f"{line} 1710000000500000 ab12"
    redis_client.zadd("laravel_database_kombu_hermes:laravel:lines:default", {ticket: 0})
    redis_client.hset("laravel_database_kombu_hermes:laravel:blocked:default", ticket, JOB)
    assert [each.body for each in broker.browser.scan("default", State.BLOCKED)] == [JOB]
    assert broker.store.lines.unblock("default", line) == 1710000000.5
    assert redis_client.lrange(KEY, 0, -1) == [JOB]


def test_what_cannot_work_is_refused_by_name(broker, laravel_url, redis_server, open_broker):
    with pytest.raises(ConfigurationError, match="cannot name a queue"):
        put(broker, "default:reserved")
    with pytest.raises(ConfigurationError, match="both 'priorities' and 'private_queues'"):
        open_broker(laravel_url, private_queues=["default"])
    with pytest.raises(NotSupported, match="cache_prefix"):
        open_broker(redis_server.url("laravel-redis")).shutdown_signal()
