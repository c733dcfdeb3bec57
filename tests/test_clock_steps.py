"""What keeps times in the store goes on working when a wrong clock is corrected."""

import math
import time

import pytest
from celery import Celery
from celery.schedules import crontab
from kombu import Connection

from celery_hermes.beat import HermesScheduler
from celery_hermes.limits import turns
from celery_hermes.monitoring import counters, registry
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.workers import registered_workers
from kombu_hermes import Message
from kombu_hermes.stores.values import Item, State
from tests.support.clock import Clock
from tests.support.project import close_pools

HOUR, DAY = 3600, 86400


@pytest.fixture
def clock(monkeypatch):
    clock = Clock(monkeypatch)
    clock.step(DAY - time.time() % DAY + 0.5)  # Just after midnight.
    return clock


@pytest.fixture
def broker(open_broker, disk_url):
    return open_broker(disk_url)


@pytest.fixture
def app(disk_url):
    with Celery(broker=disk_url, set_as_current=False) as app:
        yield app
        close_pools(app)


def test_a_rate_keeps_its_pace_after_a_step_back(broker, clock):
    pace = turns.Pace("key", 1.0)

    def wait_of(id):
        return (
            turns.wait_until(broker.records, [pace], id, math.inf, lambda: 0) or time.time()
        ) - time.time()

    assert [round(wait_of(id)) for id in "abc"] == [0, 1, 2]
    assert turns.sleep_until_start(broker.records, pace)
    clock.step(-HOUR)
    assert [round(wait_of(id)) for id in "de"] == [1, 2]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("schedule", "step", "ticks"),
    [(60, HOUR, 3), (crontab(), HOUR, 3), (crontab(0, 0), 180, 0), (crontab(0, 0), 2 * DAY + 180, 1)],
)
def test_recurring_tasks_go_on_after_a_step_back(app, broker, clock, restarts, schedule, step, ticks):
    """A daily entry that ran early, by the wrong clock, does not run again that day."""
    app.conf.beat_schedule = {"entry": {"task": "tick", "schedule": schedule}}

    def run(scheduler, seconds):
        for _ in range(seconds // 5):
            clock.run(5)
            scheduler.tick(), scheduler.tick()
        return broker.store.purge("celery")

    clock.step(-10)
    assert run(scheduler := HermesScheduler(app), 20) == 1
    clock.step(-step)
    assert run(HermesScheduler(app) if restarts else scheduler, 200) == ticks


def test_counts_are_kept_after_a_step_back(broker, clock):
    writer = counters.CounterWriter(lambda type: True)
    for step in (0, -counters.MINUTES.kept * 60):
        clock.step(step)
        writer.add(time.time(), {"add": {"done": 1}})
        writer.write(broker.records)
    assert {"add": {"done": 1}} in counters.read_periods(broker.records, 60).values()


def test_a_worker_that_died_while_the_clock_was_ahead_is_lost(app, broker, clock):
    now = time.time()
    report = registry.WorkerReport("w@host", 1, ["celery"], 1, 0, [], now, now, False, False, now)
    registry.write_report(broker.records, "key", report)
    clock.step(-1800)
    assert [each["state"] for each in registered_workers(Deployment(app))] == ["lost"]


def test_a_lone_worker_renews_before_it_returns_claims_after_a_step_forward(
    redis_url, redis_client, monkeypatch
):
    """So it is when a laptop wakes, with Redis on the same machine."""
    clock = Clock(monkeypatch)
    with Connection(redis_url, transport_options={"visibility_timeout": 60}) as connection:
        held, channel = [], connection.default_channel
        connection.Producer().publish([1], routing_key="work")
        channel.basic_consume("work", False, held.append, "tag")
        connection.drain_events(timeout=10)
        time.sleep(1.2)  # The first renewal is over.
        clock.step(HOUR)
        [token] = redis_client.zrange("{work}:leases", 0, -1)
        redis_client.zincrby("{work}:leases", -HOUR, token)
        with pytest.raises(TimeoutError):
            connection.drain_events(timeout=1.5)
        assert len(held) == 1


def test_what_was_put_off_with_no_delay_of_its_own_is_freed_after_a_step_back(broker, clock):
    """As a replay does, or a rate."""
    body = broker.pack("celery", Message("job", created=time.time() - DAY)).body
    broker.store.put("celery", Item(body, time.time()))
    broker.store.maintain(["celery"])
    clock.step(-HOUR)
    broker.store.maintain(["celery"])
    assert len(list(broker.browser.scan("celery", State.READY))) == 1
