"""Debian has no Horizon, so these read its keys, and ``retry`` stands in for its button."""

import json
import time
import uuid

import pytest

from kombu_hermes import Emitter
from kombu_hermes.laravel import PhpObject, Protected
from kombu_hermes.stores.values import Copy, Failure, Item, State
from tests.stores.laravel.conftest import KEY, lapse, take

PREFIX = "app_horizon:"
NAME = r"App\Jobs\Export"
LISTS = ("recent", "pending", "completed", "silenced", "monitored", "failed", "recent_failed")


class Dashboard:
    def __init__(self, client):
        self.client = client

    def hash(self, name):
        return {key.decode(): value.decode() for key, value in self.client.hgetall(PREFIX + name).items()}

    def members(self, name):
        return [each.decode() for each in self.client.zrange(PREFIX + name, 0, -1)]

    def shows(self, job_id):
        lists = [name for name in LISTS if job_id in self.members(f"{name}_jobs")]
        return self.hash(job_id).get("status"), *lists

    def retry(self, job_id):
        new = str(uuid.uuid4())
        changes = {"id": new, "uuid": new, "attempts": 0, "retry_of": job_id}
        self.client.rpush(KEY, json.dumps(json.loads(self.hash(job_id)["payload"]) | changes))
        retries = [{"id": new, "status": "pending", "retried_at": int(time.time())}]
        self.client.hset(PREFIX + job_id, "retried_by", json.dumps(retries))


@pytest.fixture
def horizon(redis_client):
    return Dashboard(redis_client)


@pytest.fixture
def url(laravel_url):
    return f"{laravel_url}&horizon_prefix={PREFIX}"


@pytest.fixture
def broker(url, open_broker):
    return open_broker(url)


@pytest.fixture(params=["hash", "table"])
def either_broker(request, url, open_broker):
    database = request.getfixturevalue("laravel_sql_site").database_url if request.param == "table" else None
    return open_broker(url, database_url=database)


def job(**fields):
    return json.dumps({"uuid": str(uuid.uuid4()), "displayName": NAME, "job": "A@b", **fields}).encode()


def put(broker, **fields):
    broker.store.put("default", Item(body := job(**fields), 0))
    return json.loads(body)["uuid"]


def failed(broker):
    return list(broker.browser.scan("default", State.FAILED))


def test_a_job_shows_as_pending_reserved_and_completed_with_its_metrics(broker, horizon, redis_client):
    job_id = put(broker)
    assert horizon.shows(job_id) == ("pending", "recent", "pending")
    assert horizon.hash(job_id).items() >= {"connection": "redis", "queue": "default", "name": NAME}.items()
    broker.store.release(*take(broker))
    assert horizon.hash(job_id)["status"] == "pending"
    [claim] = take(broker)
    assert horizon.hash(job_id)["status"] == "reserved"
    redis_client.hincrbyfloat(PREFIX + job_id, "reserved_at", -60)
    redis_client.hset(f"{PREFIX}queue:default", mapping={"throughput": 3, "runtime": 20_000})

    broker.store.ack(claim)
    broker.store.ack(claim)

    assert horizon.shows(job_id) == ("completed", "recent", "completed")
    assert 3000 < redis_client.ttl(PREFIX + job_id) <= 3600
    for index, key, count, mean in ("jobs", f"job:{NAME}", 1, 60e3), ("queues", "queue:default", 4, 30e3):
        assert redis_client.smembers(f"{PREFIX}measured_{index}") == {(PREFIX + key).encode()}
        metrics = horizon.hash(key)
        assert (int(metrics["throughput"]), float(metrics["runtime"])) == (
            count,
            pytest.approx(mean, rel=0.2),
        )


def test_what_a_real_worker_emits_completes_and_fails_shows_so(project, url, horizon):
    source = r"""
        from celery_hermes import Hermes
        hermes = Hermes(app)

        @hermes.handler(r"App\Jobs\Export", max_retries=1, retry_delay=0)
        def export(message):
            note(message.id)
            1 / message.payload["n"]
            hermes.emit(message.type, {"n": 0, "tags": ["vip"]})
    """
    project.write_app(source, url)
    with Emitter(url) as emitter:
        emitter.emit(NAME, {"n": 1})
    worker = project.worker()
    done, broken, _ = project.wait_for_notes(3)
    assert worker.stop() == 0
    assert (horizon.shows(done)[0], horizon.shows(broken)[0]) == ("completed", "failed")
    assert (horizon.members("pending_jobs"), horizon.members("failed:vip")) == ([], [broken])
    assert horizon.hash(f"job:{NAME}")["throughput"] == "1"


def test_a_batch_is_listed_newest_first_and_celerys_own_queues_are_not(broker, horizon):
    first, body = put(broker), job()
    broker.store.put_many([("celery", Item(job(), 0)), ("default", Item(body, 0))], lambda index: None)
    assert horizon.members("pending_jobs") == [json.loads(body)["uuid"], first]


def test_tags_are_monitored_and_a_silenced_job_is_listed_apart(url, broker, horizon, redis_client):
    redis_client.sadd(f"{PREFIX}monitoring", "vip", r"App\User:7")
    user = PhpObject(r"Illuminate\Contracts\Database\ModelIdentifier", {"class": r"App\User", "id": 7})
    with Emitter(url) as emitter:
        emitter.emit(NAME, {"tags": ["vip", "other"]})
        emitter.emit(NAME, {"user": Protected(user)})
    quiet = put(broker, silenced=True)
    for claim in take(broker):
        broker.store.ack(claim)

    for [job_id] in (horizon.members("vip"), horizon.members(r"App\User:7")):
        assert horizon.shows(job_id) == ("completed", "recent", "completed", "monitored")
        assert redis_client.ttl(PREFIX + job_id) > 3600
    assert (horizon.members("other"), horizon.shows(quiet)) == ([], ("completed", "recent", "silenced"))


def test_a_job_that_php_records_late_is_still_completed(broker, horizon, redis_client):
    redis_client.rpush(KEY, body := job())
    [claim], job_id = take(broker), json.loads(body)["uuid"]
    redis_client.hset(PREFIX + job_id, "status", "pending")
    broker.store.ack(claim)
    assert horizon.shows(job_id) == ("completed", "recent", "completed")


def test_a_job_that_is_retried_blocked_forwarded_or_moved_is_pending(broker, horizon):
    job_id, store = put(broker), broker.store
    steps = [
        lambda claim: store.replace(claim, [Copy(Item(claim.body, 0))]),
        lambda claim: (store.lines.block(claim, "a" * 32, 1), store.lines.unblock("default", "a" * 32)),
        lambda claim: (store.put("default", Item(claim.body, 0)), store.ack(claim)),
        lambda claim: store.forward(claim, "php"),
    ]
    for step in steps:
        step(*take(broker))
        assert horizon.shows(job_id) == ("pending", "recent", "pending")
    assert horizon.hash(job_id)["queue"] == "php"

    seized = put(broker)
    store.forward(broker.browser.seize(*broker.browser.scan("default", State.READY)), "php")
    assert horizon.hash(seized)["queue"] == "php"


def test_a_lost_claim_records_nothing(broker, horizon, redis_client):
    job_id = put(broker)
    [lost] = take(broker)
    lapse(redis_client)
    take(broker)
    broker.store.ack(lost)
    broker.store.release(lost)
    broker.store.fail(lost, Failure("late"))
    assert horizon.shows(job_id) == ("reserved", "recent", "pending")


def test_our_replay_and_cancel_take_a_failure_out_of_horizon(either_broker, horizon):
    broker = either_broker
    job_id = put(broker, tags=["vip"])
    broker.store.fail(*take(broker), Failure("ValueError: \udc80", "Traceback"))
    assert horizon.shows(job_id) == ("failed", "recent", "failed", "recent_failed")
    assert horizon.hash(job_id)["exception"] == "ValueError: \\udc80\nTraceback"
    assert horizon.members("failed:vip") == [job_id]

    assert broker.browser.revive(*failed(broker))
    assert (horizon.shows(job_id), horizon.members("failed:vip")) == (("pending", "recent", "pending"), [])

    broker.store.fail(*take(broker), Failure("again"))
    assert broker.browser.remove(*failed(broker))
    assert horizon.shows(job_id) == (None,)


@pytest.mark.parametrize("noticed_by", ["worker", "count", "list", "replay"])
def test_a_retry_from_horizon_leaves_no_copy_with_us(either_broker, horizon, redis_client, noticed_by):
    broker = either_broker
    job_id = put(broker)
    broker.store.fail(*take(broker), Failure("why"))
    [stored] = failed(broker)

    horizon.retry(job_id)

    if noticed_by == "worker":
        broker.store.maintain(["default"])
        redis_client.delete(PREFIX + job_id)
    elif noticed_by == "list":
        assert failed(broker) == []
    elif noticed_by == "replay":
        assert not broker.browser.revive(stored)
    counts = broker.store.counts("default")
    assert (counts.ready, counts.failed) == (1, 0)


@pytest.mark.parametrize("status", ["completed", "failed"])
def test_the_original_shows_how_its_retry_ended(broker, horizon, status):
    job_id = put(broker)
    broker.store.fail(*take(broker), Failure("why"))
    horizon.retry(job_id)
    [claim] = take(broker)
    broker.store.ack(claim) if status == "completed" else broker.store.fail(claim, Failure("again"))
    assert [each["status"] for each in json.loads(horizon.hash(job_id)["retried_by"])] == [status]


def test_of_two_failures_of_one_job_a_retry_takes_only_the_one_on_show(either_broker, horizon):
    broker = either_broker
    job_id = put(broker)
    copies = [Copy(Item(job(uuid=job_id, data=name), 0), Failure(name)) for name in ("first", "second")]
    broker.store.replace(*take(broker), [*copies, Copy(Item(job(uuid=job_id, attempts=1), 0))])
    broker.store.ack(*take(broker))
    assert (horizon.hash(job_id)["status"], horizon.hash(job_id)["exception"]) == ("failed", "second")
    horizon.retry(job_id)
    assert [each.failure.reason for each in failed(broker)] == ["first"]


def test_a_failure_outlives_horizons_record_of_it(broker, redis_client):
    job_id = put(broker)
    broker.store.fail(*take(broker), Failure("why"))
    redis_client.delete(PREFIX + job_id)
    assert (len(failed(broker)), redis_client.keys("*:laravel:horizon:*")) == (1, [])


def test_neither_an_odd_job_nor_a_damaged_record_stops_the_queue(broker, horizon, redis_client, caplog):
    put(broker, uuid="recent_failed_jobs")
    odd = put(broker, tags={"3": "ž", "4": [], "5": 7}, displayName=None, retry_of=["x"])
    redis_client.set(f"{PREFIX}completed_jobs", "not a sorted set")
    for claim in take(broker):
        broker.store.ack(claim)
    assert (horizon.hash("recent_failed_jobs"), horizon.hash(odd)["name"]) == ({}, "A@b")
    assert broker.store.counts("default").in_flight == 0 and "Horizon will not show" in caplog.text


def test_the_doctor_finds_horizons_prefix(broker, laravel_url, open_broker, redis_client):
    redis_client.zadd(f"{PREFIX}masters", {"web-1": 1})
    assert list(broker.store.checks([])["Horizon"]()) == []
    [finding] = open_broker(laravel_url).store.checks([])["Horizon"]()
    assert repr(PREFIX) in finding.fix
