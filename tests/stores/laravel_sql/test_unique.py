"""Unique jobs never leave their locks behind, in either cache."""

import json
import time

import pytest

from kombu_hermes.stores.values import Copy, Failure, Item, State
from tests.formats.test_laravel_recent import RECENT
from tests.store_fixtures.laravel_sql import CACHE_PREFIX
from tests.stores.laravel_sql.conftest import each_database, on_sqlite, take

UNIQ = r"laravel_unique_job:App\Uniq:u"


def hold(site, key, owner="someone", prefix=CACHE_PREFIX):
    key = (prefix + key).replace(":", r"\:")
    site.sql(f"INSERT INTO cache_locks VALUES ('{key}', '{owner}', {int(time.time()) + 999})")


def claim_of(broker, body):
    broker.store.put("default", Item(body, 0))
    [claim] = take(broker)
    return claim


@each_database
@pytest.mark.parametrize("job", ["Nightly", "Single"])
def test_a_lock_lasts_through_retries_and_is_freed_by_an_ack_a_failure_or_a_cancel(site, broker, job):
    site.run(f"{job}::dispatch(); {job}::dispatch();")
    [claim] = take(broker)
    assert broker.unpack(claim).unsupported is None
    broker.store.replace(claim, [Copy(Item(claim.body, 0))])
    broker.store.release(take(broker)[0])
    assert site.count("cache_locks") == 1
    broker.store.ack(take(broker)[0])

    site.run(f"{job}::dispatch();")
    broker.store.fail(take(broker)[0], Failure("why"))

    site.run(f"{job}::dispatch();")
    broker.browser.lock_of(*broker.browser.scan("default", State.READY))()
    assert site.count("cache_locks") == 0


@each_database
def test_a_job_whose_key_only_php_knows_is_left_to_php(site, broker):
    site.run("PerCustomer::dispatch(); Work::dispatch();")
    unique, ordinary = take(broker)
    assert "unique lock" in broker.unpack(unique).unsupported
    assert broker.unpack(ordinary).unsupported is None
    broker.store.forward(unique, "php")
    assert (site.work("--queue=php"), site.count("cache_locks")) == ([["nightly"]], 0)


@on_sqlite
@pytest.mark.parametrize(
    ("name", "key", "owner", "left"),
    [
        ("scheduled-unique", "laravel_unique_job:Nightly:", "a", 0),
        ("unique-12", UNIQ, "a", 0),
        ("unique-13", UNIQ, "H6Hc2FhwZ9tUp9HX", 0),
        ("unique-13", UNIQ, "a later job", 1),
        ("child-of-unique", "laravel_unique_job:ParentJob:", "a", 1),
        ("child-of-unique", "laravel_unique_job:ExportAll:", "a", 1),
    ],
)
def test_a_recorded_job_frees_its_own_lock_and_no_other(site, broker, name, key, owner, left):
    hold(site, key, owner)
    claim = claim_of(broker, RECENT[name])
    assert broker.unpack(claim).unsupported is None
    broker.store.ack(claim)
    assert site.count("cache_locks") == left


@on_sqlite
@pytest.mark.parametrize("prefix", [None, "wrong-"])
@pytest.mark.parametrize(
    ("name", "key"), [("scheduled-unique", "laravel_unique_job:Nightly:"), ("unique-13", UNIQ)]
)
def test_without_the_right_prefix_a_unique_job_is_phps(site, open_broker, prefix, name, key):
    broker = open_broker(site.url, cache_prefix=prefix)
    hold(site, key)
    body = RECENT[name].replace(b's:5:\\"redis', b's:8:\\"database')
    assert "unique lock" in broker.unpack(claim_of(broker, body)).unsupported
    [finding] = broker.store.checks([])["cache"]()
    assert "cache_prefix" in finding.fix


@on_sqlite
def test_a_job_whose_lock_is_gone_runs_unless_the_lock_may_be_in_another_cache(broker):
    here = RECENT["unique-12"].replace(b's:5:\\"redis', b's:8:\\"database')
    assert broker.unpack(claim_of(broker, here)).unsupported is None
    assert "unique lock" in broker.unpack(claim_of(broker, RECENT["unique-12"])).unsupported


@on_sqlite
def test_an_unmarked_job_with_a_display_name_may_hold_a_hashed_lock(site, broker):
    hold(site, f"laravel_unique_job:{'ab' * 16}:")
    body = json.dumps(json.loads(RECENT["scheduled-unique"]) | {"displayName": "Nightly report"}).encode()
    assert "unique lock" in broker.unpack(claim_of(broker, body)).unsupported


@on_sqlite
def test_a_lock_that_a_later_job_took_is_kept(site, broker):
    hold(site, UNIQ)
    claim = claim_of(broker, RECENT["unique-12"])
    site.sql("UPDATE cache_locks SET owner = 'a later job'")
    broker.store.ack(claim)
    assert site.count("cache_locks") == 1


@on_sqlite
def test_a_job_that_is_unique_until_processing_frees_its_lock_first(site, open_broker):
    broker = open_broker(site.url, unique_until_processing=[r"App\Uniq"])
    hold(site, UNIQ)
    claim = claim_of(broker, RECENT["unique-12"])
    hold(site, UNIQ, "a later job")
    broker.store.ack(claim)
    assert site.sql("SELECT owner FROM cache_locks") == [("a later job",)]
