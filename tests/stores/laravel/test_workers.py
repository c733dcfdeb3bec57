"""Celery's workers beside real Laravel."""

import sys
from pathlib import Path

from kombu_hermes.stores.values import State
from tests.store_fixtures.laravel import runs_in
from tests.stores.laravel.conftest import KEY, lapse

EXAMPLE = Path(__file__).parents[3] / "examples" / "laravel"
APP = r"""
from celery_hermes import Hermes
hermes = Hermes(app)

@hermes.handler(r"App\Jobs\Work")
def work(message):
    order = message.payload["open"]
    note([order, message.retries])
    if order == "throw":
        raise RuntimeError("Thrown on purpose")
    if order == "hang":
        gate("go")

@hermes.handler(r"App\Jobs\Plain")
def plain(message):
    note(message.payload)
"""


def reasons(broker, queue="default"):
    return [stored.failure.reason for stored in broker.browser.scan(queue, State.FAILED)]


def test_queues_are_taken_in_the_order_named_and_a_retry_keeps_its_queue(
    laravel, laravel_url, project, broker
):
    laravel.run("""
        foreach (['low', 'default', 'unnamed', 'high', 'low', 'high'] as $queue) {
            Work::dispatch($queue)->onQueue($queue);
        }
        Queue::push(Plain::class, 'scalar', 'low');
        dispatch((new Work('throw'))->with(['tries' => 2, 'backoff' => 3600]))->onQueue('low');
    """)
    project.write_app(APP, laravel_url)
    project.worker("-Q", "high,default,low")
    in_order = [[queue, 0] for queue in ("high", "high", "default", "low", "low")]
    assert project.wait_for_notes(7) == [*in_order, "scalar", ["throw", 0]]
    project.wait_until(lambda: broker.store.counts("low").delayed)
    assert broker.store.counts("unnamed").ready == 1


def test_a_jobs_own_rules_are_honoured(laravel, laravel_url, project, broker):
    laravel.run("""
        dispatch((new Work('spent'))->with(['tries' => 1]));
        Queue::pop();
        dispatch((new Work('throw'))->with(['tries' => 3, 'backoff' => 0]));
        dispatch((new Work('late'))->with(['retryUntil' => 5]));
        dispatch((new Work('hang'))->with(['timeout' => 1, 'tries' => 2, 'backoff' => 0]));
        Work::withChain([new Work])->dispatch('chained');
    """, retry_after=0)  # fmt: skip
    project.write_app(APP, laravel_url)
    project.worker(pool="prefork")
    project.wait_until(lambda: len(reasons(broker)) == 5)
    assert sorted(project.notes()) == [["hang", 0], ["hang", 1], ["throw", 0], ["throw", 1], ["throw", 2]]
    assert sum("part of a chain" in reason for reason in reasons(broker)) == 1
    for stored in list(broker.browser.scan("default", State.FAILED)):
        if broker.unpack(stored).message.payload["open"] in ("spent", "late"):
            assert broker.browser.revive(stored)
    assert sorted(project.wait_for_notes(7)[5:]) == [["late", 0], ["spent", 0]]


def test_php_runs_a_job_that_python_retried_or_died_with(laravel, laravel_url, project, redis_client):
    laravel.run("""
        dispatch((new Work('throw', 'guarded', 'hidden'))->with(['tries' => 2, 'backoff' => 3600]));
        dispatch((new Work('hang'))->with(['tries' => 2]));
    """)
    project.write_app(APP, laravel_url)
    worker = project.worker(pool="threads")
    project.wait_for_notes(2)
    [retry] = project.wait_until(lambda: redis_client.zrange(f"{KEY}:delayed", 0, -1))
    project.wait_until(lambda: redis_client.zcard(f"{KEY}:reserved") == 1)
    worker.kill()
    lapse(redis_client)
    redis_client.zadd(f"{KEY}:delayed", {retry: 1})
    assert laravel.work() == [["throw", "guarded", "hidden", 2], ["hang", None, None, 2]]


def test_both_kinds_of_worker_share_a_queue_and_run_each_job_once(
    laravel, laravel_url, project, redis_client
):
    project.write_app(APP, laravel_url, {"visibility_timeout": 2}, worker_prefetch_multiplier=1)
    project.worker(pool="threads")
    laravel.run("Work::dispatch('hang');")
    project.wait_for_notes(1)
    [(held, first_deadline)] = redis_client.zrange(f"{KEY}:reserved", 0, -1, withscores=True)
    php = project.start(*laravel.command, "queue:work", env=laravel.environment(block_for=1))
    sent = 0
    while not runs_in(php.log):  # On a busy machine, Python may finish a batch before PHP has started.
        laravel.run(f"foreach (range({sent + 1}, {sent + 200}) as $number) Work::dispatch($number);")
        sent += 200
        project.wait_until(lambda sent=sent: len(project.notes()) + len(runs_in(php.log)) > sent)
    project.wait_until(lambda: redis_client.zscore(f"{KEY}:reserved", held) > first_deadline + 3)
    project.open_gate("go")
    project.wait_until(lambda: not redis_client.keys(f"{KEY}*"))
    by_python, by_php = [note[0] for note in project.notes()[1:]], [run[0] for run in runs_in(php.log)]
    assert by_python and by_php
    assert sorted(by_python + by_php) == list(range(1, sent + 1))


def test_the_example(laravel, project, redis_client):
    env = laravel.environment() | {"PYTHONPATH": str(EXAMPLE)}

    def artisan(*args):
        return project.start("php", EXAMPLE / "artisan", *args, env=env)

    assert artisan("reports:request", "sales").wait() == 0
    python = project.start(sys.executable, "-m", "celery", "-A", "worker", "worker", "-c", 1, env=env)
    python.wait_for(lambda: redis_client.llen("laravel_database_queues:php") == 2)
    php = artisan("queue:work", "--queue=php", "--sleep=0")
    php.wait_for_log("PHP says: sales was requested")
    php.wait_for_log("PHP says: sales is exported up to 20")
    assert artisan("queue:restart").wait() == 0
    assert (python.wait(), php.wait()) == (0, 0)
