"""The store and the format against real Laravel."""

import time
from datetime import datetime, timezone

import pytest

from kombu_hermes import Emitter
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.laravel import PhpEnum, PhpObject, Private, Protected, to_datetime
from tests.store_fixtures.laravel import runs_in
from tests.stores.laravel.conftest import KEY, lapse, take

WORK, PLAIN = r"App\Jobs\Work", r"App\Jobs\Plain@run"
DELICATE = {"big": 9007199254740993, "empty": [], "sum": 0.30000000000000004}


@pytest.fixture
def emitter(laravel_url):
    with Emitter(laravel_url) as emitter:
        yield emitter


def test_python_reads_what_laravel_dispatches(laravel, broker):
    laravel.run("""
        $work = new Work(new Money(5, 'EUR'), Kind::Daily, now());
        dispatch($work->with(['tries' => 3, 'backoff' => [1, 5]]));
        Queue::push(Plain::class.'@run', ['big' => 9007199254740993, 'empty' => [], 'sum' => 0.1 + 0.2]);
        Event::listen('shipped', Listener::class);
        event('shipped', [7]);
        Work::dispatch('later')->delay(3600);
    """)
    work, plain, listener = map(broker.unpack, take(broker))
    payload = work.message.payload
    assert (work.message.type, work.policy, work.unsupported) == (WORK, JobPolicy(2, (1, 5)), None)
    assert payload["open"] == {"__class__": r"App\Jobs\Money", "cents": 5, "currency": "EUR"}
    assert payload["guarded"] == {"__class__": r"App\Jobs\Kind", "name": "Daily"}
    assert to_datetime(payload["hidden"]).timestamp() == pytest.approx(time.time(), abs=60)
    assert (plain.message.type, plain.message.payload) == (r"App\Jobs\Plain", DELICATE)
    assert (listener.message.type, listener.message.payload["data"]) == (r"App\Jobs\Listener", [7])
    assert broker.store.counts("default").delayed == 1


def test_laravel_runs_what_python_emits(laravel, emitter, redis_client):
    emitter.emit(WORK, {"open": "žltý", "guarded": Protected(DELICATE), "hidden": Private(1.0)})
    emitter.emit(PLAIN, DELICATE)
    typed = {
        "price": PhpObject(r"App\Jobs\Money", {"cents": 1250, "currency": Private("EUR")}),
        "kind": PhpEnum(r"App\Jobs\Kind", "Daily"),
        "at": datetime.fromtimestamp(1710000000.5, timezone.utc),
    }
    emitter.emit(r"App\Jobs\Typed", typed)
    emitter.emit(WORK, {"open": "throw", "tries": 2})
    later = emitter.emit(PLAIN, ["later"], countdown=3600)
    assert laravel.work() == [
        ["žltý", DELICATE, 1.0, 1],
        [DELICATE, 1],
        [True, "d", "1710000000.500000"],
        ["throw", None, None, 1],
        ["throw", None, None, 2],
    ]
    [(job, due)] = redis_client.zrange(f"{KEY}:delayed", 0, -1, withscores=True)
    assert due == later.execute_at
    redis_client.zadd(f"{KEY}:delayed", {job: 1})
    assert laravel.work() == [[["later"], 1]]
    assert redis_client.keys() == []


def test_jobs_that_need_php_say_why_and_still_work_once_forwarded(laravel, broker):
    laravel.run("""
        Work::withChain([(new Work('second'))->onQueue('php')])->dispatch('first');
        Secret::dispatch('secret');
        PerCustomer::dispatch();
        dispatch((new Work)->withBatchId('9b0c7c3e-0000-4000-8000-000000000000'));
        dispatch((new Work)->through([new Money(1, 'EUR')]));
        dispatch(a_closure());
    """)
    claims = take(broker)
    reasons = [broker.unpack(claim).unsupported for claim in claims]
    words = ["chain", "encrypted", "unique lock", "batch", "middleware", "closure"]
    assert all(word in reason for word, reason in zip(words, reasons, strict=True)), reasons
    for claim in (*claims[:3], claims[-1]):
        broker.store.forward(claim, "php")
    assert [run[0] for run in laravel.work("--queue=php")] == [
        "first",
        "secret",
        "nightly",
        "closure",
        "second",
    ]


def test_laravel_recovers_our_lapsed_reservation_but_not_a_renewed_one(
    laravel, broker, emitter, redis_client
):
    emitter.emit(PLAIN, DELICATE)
    emitter.emit(PLAIN, ["renewed"])
    lapsed, renewed = take(broker)
    lapse(redis_client)
    broker.store.renew([renewed])
    assert laravel.work("--tries=2") == [[DELICATE, 2]]
    assert broker.store.renew([lapsed, renewed]) == [lapsed]


def test_we_recover_laravels_lapsed_reservation_of_a_job_that_we_once_held(
    laravel, broker, emitter, redis_client
):
    emitter.emit(WORK, {"open": 1})
    broker.store.release(take(broker)[0], crashed=True)
    laravel.run("Queue::pop();")
    assert take(broker) == []
    lapse(redis_client)
    message = broker.unpack(take(broker)[0]).message
    assert (message.payload, message.retries) == ({"open": 1}, 2)


def test_a_blocked_laravel_worker_is_woken_by_our_job(laravel, emitter, project, redis_client):
    worker = project.start(*laravel.command, "queue:work", env=laravel.environment(block_for=100))
    worker.wait_for(lambda: redis_client.info("clients")["blocked_clients"])
    emitter.emit(PLAIN, ["wake"])
    assert worker.wait_for(lambda: runs_in(worker.log), timeout=30) == [[["wake"], 1]]


def test_each_side_stops_the_others_workers(laravel, broker, emitter, project):
    signal = broker.shutdown_signal()
    should_stop = signal.watch(time.time())
    assert not should_stop()
    laravel.artisan("queue:restart")
    assert should_stop()
    assert not signal.watch(time.time())()

    emitter.emit(PLAIN, [])
    worker = project.start(*laravel.command, "queue:work", "--sleep=0", env=laravel.environment())
    worker.wait_for_log("RAN")
    signal.send()
    assert worker.wait() == 0
