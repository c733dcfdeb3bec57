"""The queue on Redis, with Debian's Laravel keeping its failed jobs in a database."""

import time

import pytest

from kombu_hermes.errors import ConfigurationError, StoreError, StoreUnavailable
from kombu_hermes.stores.values import Copy, Counts, Failure, Item, State
from tests.store_fixtures import each_backend
from tests.stores.laravel.conftest import lapse, take

on_sqlite = each_backend(only=["laravel_sql"])


@pytest.fixture
def site(request, backend, redis_server, redis_client):
    site = request.getfixturevalue(f"{backend.name}_site")
    site.variables |= {
        "QUEUE_CONNECTION": "redis",
        "CACHE_STORE": "redis",
        "REDIS_PORT": str(redis_server.port),
    }
    return site


@pytest.fixture
def broker(site, laravel_url, open_broker):
    return open_broker(laravel_url, database_url=site.database_url)


def failed(broker):
    return list(broker.browser.scan("default", State.FAILED))


@each_backend(only=["laravel_sql", "laravel_mariadb", "laravel_postgres"])
def test_both_sides_list_and_retry_each_others_failures(site, broker):
    site.run("Work::dispatch('python'); Work::dispatch('throw');")
    [claim] = take(broker, limit=1)
    uuid, failure = broker.unpack(claim).message.id, Failure("ValueError: ž", "Traceback")
    broker.store.fail(claim, failure)
    site.work()
    assert uuid in site.artisan("queue:failed")
    ours, theirs = failed(broker)
    assert (ours.body, ours.failure) == (claim.body, failure)
    assert (broker.store.counts("default"), broker.store.queues()) == (Counts(failed=2), ["default"])

    site.artisan("queue:retry", uuid)
    assert [broker.browser.revive(each) for each in (ours, theirs, theirs)] == [False, True, False]

    assert site.count("failed_jobs") == 0
    assert site.work() == [["python", None, None, 1], ["throw", None, None, 1]]


@on_sqlite
def test_a_lost_claim_writes_no_row_and_a_split_one_writes_its_failed_part(site, broker, redis_client):
    site.run("Work::dispatch(1);")
    [lost] = take(broker)
    lapse(redis_client)
    [claim] = take(broker)
    broker.store.fail(lost, Failure("late"))
    assert site.count("failed_jobs") == 0

    broker.store.replace(claim, [Copy(Item(claim.body, 0), Failure("why")), Copy(Item(claim.body, 0))])

    assert (site.count("failed_jobs"), len(failed(broker)), len(take(broker))) == (1, 1, 1)
    assert broker.browser.remove(*failed(broker)) and not failed(broker)


@on_sqlite
@pytest.mark.parametrize(
    "damage", ["DROP TABLE failed_jobs", "ALTER TABLE failed_jobs ADD must TEXT CHECK (0)"]
)
def test_what_the_table_refuses_is_kept_in_redis(site, broker, damage):
    site.sql(damage)
    site.run("Work::dispatch(1);")
    broker.store.fail(*take(broker), Failure("why"))
    [stored] = failed(broker)
    assert broker.browser.revive(stored) and site.work() == [[1, None, None, 1]]


@on_sqlite
def test_a_row_stays_if_redis_refuses_its_replay(site, broker, redis_client):
    site.run("Work::dispatch(1);")
    broker.store.fail(*take(broker), Failure("why"))
    redis_client.set("laravel_database_queues:default", "not a list")
    with pytest.raises(StoreError):
        broker.browser.revive(*failed(broker))
    assert site.count("failed_jobs") == 1


@each_backend(only=["laravel_postgres"])
def test_a_job_stays_reserved_until_the_database_is_back(site, open_broker, laravel_url):
    broker = open_broker(laravel_url, database_url=site.database_url, cache_store="redis")
    site.run("Work::dispatch(1);")
    site.server.kill()
    [claim] = take(broker)
    with pytest.raises(StoreUnavailable):
        broker.store.fail(claim, Failure("why"))
    site.server.start()
    broker.store.fail(claim, Failure("why"))
    assert broker.store.counts("default") == Counts(failed=1)


@on_sqlite
@pytest.mark.parametrize(("cache", "prefix"), [("redis", "laravel_cache:"), ("database", "laravel_cache")])
def test_locks_and_signals_come_from_either_cache(site, open_broker, laravel_url, cache, prefix):
    site.variables["CACHE_STORE"] = cache
    broker = open_broker(laravel_url, database_url=site.database_url, cache_prefix=prefix)
    should_stop = broker.shutdown_signal().watch(time.time())
    site.run("Nightly::dispatch(); cache()->forever('illuminate:queue:paused:redis:high', true);")
    assert (broker.store.paused(["default", "high"]), should_stop()) == ({"high"}, False)

    broker.store.ack(*take(broker))

    site.run("Nightly::dispatch(); Nightly::dispatch();")
    assert len(take(broker)) == 1
    site.artisan("queue:restart")
    assert should_stop()


@pytest.mark.parametrize(
    "query", ["cache_store=database", "cache_store=file", "database_url=oracle://me:hunter2@db/app"]
)
def test_bad_settings_are_refused_without_a_password(open_broker, query):
    with pytest.raises(ConfigurationError) as caught:
        open_broker(f"laravel-redis://localhost/0?{query}")
    assert "hunter2" not in str(caught.value)
