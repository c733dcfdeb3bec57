"""Debian's Laravel and Python, on one table."""

import json
import time
from collections import Counter

import pytest

from kombu_hermes import Emitter
from kombu_hermes.stores.values import Failure, State
from tests.store_fixtures.laravel import runs_in
from tests.stores.laravel_sql.conftest import each_database, on_sqlite, take

WORK = r"App\Jobs\Work"
APP = r"""
from celery_hermes import Hermes
hermes = Hermes(app, forward_to="php", shutdown=True)

@hermes.handler(r"App\Jobs\Work", retry_delay=0)
def work(message):
    note([message.payload["open"], message.retries])
    if message.payload["open"] == "doomed":
        raise ValueError("no good")
    if message.payload["open"] == "slow":
        gate("go")
"""


def queue_work(project, site, *args, **settings):
    return project.start(*site.command, "queue:work", "--sleep=0", *args, env=site.environment(**settings))


@each_database
def test_attempts_are_counted_across_both_sides(site, broker):
    site.run("Work::dispatch('throw');")
    site.artisan("queue:work", "--once", "--tries=9")
    [claim] = take(broker)
    assert (broker.unpack(claim).message.retries, claim.crashes) == (1, 0)
    assert site.work() == []

    broker.store.forward(claim, "php")

    assert runs_in(site.artisan("queue:work", "--once", "--tries=9", "--queue=php")) == [
        ["throw", None, None, 2]
    ]


@each_database
def test_a_renewal_keeps_a_job_from_php_and_a_lapse_hands_it_over(site, broker):
    with Emitter(site.url) as emitter:
        emitter.emit(WORK, {"open": "ž😀"})
    claims = take(broker)
    site.sql("UPDATE jobs SET reserved_at = reserved_at - 100")
    assert (broker.store.renew(claims), site.work()) == ([], [])
    site.sql("UPDATE jobs SET reserved_at = reserved_at - 100")
    assert site.work("--tries=2") == [["ž😀", None, None, 2]]
    assert broker.store.renew(claims) == claims


@on_sqlite
def test_a_worker_keeps_a_job_that_outlasts_retry_after_from_php(project, site):
    project.write_app(APP, site.url, {"visibility_timeout": 4})
    site.run("Work::dispatch('slow');")
    project.worker()
    project.wait_for_notes(1)
    [(first,)] = site.sql("SELECT reserved_at FROM jobs")
    php = queue_work(project, site, "--sleep=0.2", "--tries=2", retry_after=4)

    project.wait_until(lambda: site.sql("SELECT reserved_at FROM jobs")[0][0] > first + 4)

    assert (site.sql("SELECT attempts FROM jobs"), runs_in(php.log), php.running) == ([(1,)], [], True)


@each_database
def test_both_sides_list_and_retry_each_others_failures(site, broker):
    site.run("Work::dispatch('python'); Work::dispatch('throw');")
    [claim] = take(broker, limit=1)
    uuid = broker.unpack(claim).message.id
    broker.store.fail(claim, Failure("ValueError: no good"))
    site.work()
    assert uuid in site.artisan("queue:failed")
    ours, theirs = broker.browser.scan("default", State.FAILED)
    assert "Thrown on purpose" in theirs.failure.reason
    assert theirs.failure.failed_at == pytest.approx(time.time(), abs=120)

    site.artisan("queue:retry", uuid)
    assert (broker.browser.revive(ours), broker.browser.revive(theirs)) == (False, True)

    assert "No failed jobs" in site.artisan("queue:failed")
    assert site.work() == [["python", None, None, 1], ["throw", None, None, 1]]


@on_sqlite
def test_a_worker_retries_fails_forwards_pauses_and_restarts(project, site, broker):
    project.write_app(APP, site.url)
    pause = "'illuminate:queue:paused:database:default'"
    site.run(f"cache()->forever({pause}, true); dispatch((new Work('doomed'))->with(['tries' => 2]));")
    site.run("Secret::dispatch('secret');")
    worker = project.worker(pool="prefork")
    assert project.client().control.ping(timeout=30, limit=1)
    assert (project.notes(), broker.store.counts("default").ready) == ([], 2)

    site.run(f"cache()->forget({pause});")

    assert project.wait_for_notes(2) == [["doomed", 0], ["doomed", 1]]
    project.wait_until(lambda: site.count("failed_jobs"))
    assert site.work("--queue=php") == [["secret", None, None, 1]]
    site.artisan("queue:restart")
    assert worker.wait() == 0


@each_database
def test_pauses_expire_and_python_restarts_php(project, site, broker):
    site.run("cache()->put('illuminate:queues:paused', true, 600);")
    assert broker.store.paused(["default", "other", "celery"]) == {"default", "other"}
    site.sql("UPDATE cache SET expiration = 5")
    assert broker.store.paused(["default"]) == set()
    site.run("Work::dispatch(1);")
    php = queue_work(project, site)
    php.wait_for_log("RAN")
    broker.shutdown_signal().send()
    assert php.wait() == 0


@on_sqlite
def test_signals_come_from_a_cache_in_redis_too(site, open_broker, redis_server, redis_client):
    site.variables |= {"CACHE_STORE": "redis", "REDIS_PORT": str(redis_server.port)}
    options = {"redis_url": redis_server.url("redis"), "global_keyprefix": "laravel_database_"}
    broker = open_broker(site.url, cache_prefix="laravel_cache:", **options)
    should_stop = broker.shutdown_signal().watch(time.time())
    site.run("cache()->forever('illuminate:queue:paused:database:high', true);")
    assert (broker.store.paused(["default", "high"]), should_stop()) == ({"high"}, False)
    site.artisan("queue:restart")
    assert should_stop()


@on_sqlite
@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_phps_pop_never_throws_with_both_at_full_speed(project, site, broker, journal):
    site.sql(f"PRAGMA journal_mode = {journal}")
    php = queue_work(project, site)
    sent, ours = 0, []
    with Emitter(site.url) as emitter:

        def both_have_run_plenty():
            nonlocal sent
            for _ in range(10):
                emitter.emit(WORK, {"open": (sent := sent + 1)})
            for claim in take(broker, limit=5):
                ours.append(broker.unpack(claim).message.payload["open"])
                broker.store.ack(claim)
            return len(ours) > 200 and php.log.count("RAN") > 200

        php.wait_for(both_have_run_plenty, 100)
    php.wait_for(lambda: site.count("jobs") == 0)

    assert "ERROR" not in php.log and site.count("failed_jobs") == 0
    assert sorted(ours + [run[0] for run in runs_in(php.log)]) == list(range(1, sent + 1))


@pytest.mark.long
@pytest.mark.timeout(900)
@each_database
def test_none_of_10000_jobs_is_lost_when_workers_and_the_database_are_killed(project, site):
    project.write_app(APP, site.url, {"visibility_timeout": 10})
    site.run(
        "app('db')->transaction(function () { foreach (range(1, 10000) as $n) "
        "dispatch((new Work($n))->with(['tries' => 20])); });"
    )
    phps = []

    def runs():
        return Counter([n for n, _ in project.notes()] + [run[0] for php in phps for run in runs_in(php.log)])

    for target in (1500, 3000, 4500, 6000, 10000):
        python = project.worker(pool="prefork")
        phps.append(queue_work(project, site, retry_after=10))
        if target == 4500 and site.server:
            site.server.kill()
            site.server.start()
        project.wait_until(lambda target=target: time.sleep(0.2) or len(runs()) >= target, 300)
        if target == 10000:
            project.wait_until(lambda: site.count("jobs") == 0, 120)
        python.kill()
        phps[-1].kill()

    assert (set(runs()), site.count("failed_jobs")) == (set(range(1, 10001)), 0)
    in_python = len(project.notes())
    print(json.dumps({"python": in_python, "php": runs().total() - in_python}))
    assert 0 < in_python < runs().total()
