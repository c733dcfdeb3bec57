"""A Laravel job keeps its unique lock for as long as it waits somewhere as a Laravel job, and no longer."""

import pytest

from kombu_hermes.stores.values import Copy, Item
from tests.store_fixtures import each_backend

pytestmark = each_backend(only=["laravel", "laravel_sql"])


@pytest.fixture
def php(request, backend):
    return request.getfixturevalue({"laravel": "laravel", "laravel_sql": "laravel_sql_site"}[backend.name])


@pytest.fixture
def locks(request, php, backend):
    """Counts the locks in the application's cache."""
    if backend.name == "laravel_sql":
        return lambda: php.count("cache_locks")
    cache = request.getfixturevalue("redis_server").client(db=1)
    request.addfinalizer(cache.close)
    return lambda: len(cache.keys("*laravel_unique_job*"))


@pytest.fixture(params=["ready", "delayed", "blocked"])
def job(request, php, locks, url, open_broker):
    """A unique job that has had one attempt, in each state of waiting."""
    php.run("Nightly::dispatch();")
    store = open_broker(url).store
    [claim] = store.claim(["default"], 1, fresh=True)
    if request.param == "blocked":
        store.lines.block(claim, "a" * 32, 1)
    else:
        due = 2e9 if request.param == "delayed" else None
        store.replace(claim, [Copy(Item(claim.body[:-1] + b',"attempts":1}', 0, due))])
    assert locks() == 1


@pytest.mark.parametrize("query", ["", r"&unique_until_processing=App\Jobs\Nightly"], ids=["end", "start"])
def test_a_move_keeps_the_lock_and_a_cancel_frees_it(cli, url, job, locks, query):
    assert cli(url + query, "move", "-Q", "default", "--to-queue=other", "--yes", "--json").json["done"] == 1
    assert locks() == 1
    assert cli(url + query, "cancel", "-Q", "other", "--yes", "--json").json["done"] == 1
    assert locks() == 0


@pytest.mark.parametrize("job", ["delayed"], indirect=True)
@pytest.mark.parametrize("flags", [[], ["--reset-retries"]])
def test_a_replay_keeps_the_lock_until_the_job_has_run(cli, url, job, locks, php, flags):
    assert cli(url, "replay", "--state=delayed", *flags, "--yes", "--json").json["done"] == 1
    assert locks() == 1
    assert (php.work("--tries=2"), locks()) == ([["nightly"]], 0)


def test_a_move_into_another_format_frees_the_lock(cli, url, job, locks, disk_url):
    assert cli(url, "move", "-Q", "default", "--to-url", disk_url, "--yes", "--json").json["done"] == 1
    assert locks() == 0
