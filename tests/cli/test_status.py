import json
import time
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from celery_hermes.cli import status
from celery_hermes.operations import status as counting
from kombu_hermes import StoreUnavailable
from tests.store_fixtures import each_backend
from tests.support.waiting import wait_until


@each_backend("browser")
def test_each_state_is_counted(queues):
    queues.one_in_each_state()
    queues.put(queue="celery")
    rows = queues.run("status", "--json").json
    fields = ("queue", "priority", "ready", "delayed", "in_flight", "failed", "paused")
    assert [tuple(row[name] for name in fields) for row in rows] == [
        ("high", 110, 0, 0, 0, 0, False),
        ("normal", 100, 1, 1, 1, 1, False),
        ("celery", None, 1, 0, 0, 0, False),
    ]
    assert rows[0]["oldest_seconds"] is None
    assert 0 <= rows[1]["oldest_seconds"] < 300


@each_backend()
def test_a_waiting_message_shows_on_every_store(queues):
    queues.put()
    wait_until(lambda: queues.run("status", "--queue", "normal", "--json").json[0]["ready"] == 1)


@pytest.mark.xdist_group("rabbitmq")
def test_what_rabbitmq_does_not_tell_is_not_called_zero(cli, queues_at, amqp_url):
    rabbit = queues_at(amqp_url)
    rabbit.put(queue="reports")
    app = rabbit.app()
    app.conf.task_default_queue = "reports"
    row = cli(app, "status", "--json").json[-1]
    assert (row["queue"], row["ready"], row["in_flight"]) == ("reports", 1, None)
    assert "in_flight" not in rabbit.run("status", "--prometheus").out
    assert "RabbitMQ tells no ages" in rabbit.run("status").err


def test_the_table_has_a_line_for_each_queue(disk):
    disk.put(age=7300)
    disk.run("pause", "high")
    assert [line.split() for line in disk.run("status").out.splitlines()[2:]] == [
        ["high", "110", "0", "0", "0", "0", "-", "paused"],
        ["normal", "100", "1", "0", "0", "0", "2h", "1m", "-"],
    ]


def test_the_age_of_a_large_set_is_marked_as_a_lower_bound(redis, monkeypatch):
    monkeypatch.setattr(counting, "_AGE_SAMPLE", 2)
    for _ in range(3):
        redis.put(age=7200)
    assert " 2h+ " in redis.run("status").out


def test_prometheus_can_parse_it(disk):
    odd = 'say "hi"'
    disk.put(queue=odd, age=100)
    disk.run("pause", odd)
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(disk.run("status", "--prometheus").out)
        for sample in family.samples
    }
    assert samples["hermes_queue_messages", odd, "ready"] == 1
    assert samples["hermes_queue_oldest_seconds", odd] == pytest.approx(100, abs=60)
    assert samples["hermes_queue_oldest_seconds", "high"] == 0
    assert (samples["hermes_queue_paused", odd], samples["hermes_queue_paused", "high"]) == (1, 0)


@pytest.fixture
def between_looks(monkeypatch):
    """Run one step in place of each sleep, then press Ctrl-C. Each takes two seconds."""

    def play(*steps):
        remaining, clock = list(steps), [0]

        def sleep(seconds):
            clock[0] += seconds
            if not remaining:
                raise KeyboardInterrupt
            remaining.pop(0)()

        monkeypatch.setattr(
            status, "time", SimpleNamespace(**vars(time) | {"sleep": sleep, "monotonic": lambda: clock[0]})
        )

    return play


def test_watch_shows_how_fast_a_queue_drains(disk, between_looks):
    for _ in range(10):
        disk.put()
    between_looks(lambda: disk.store.claim(["normal"], 4, fresh=True))
    lines = [line.split() for line in disk.run("status", "--watch").out.splitlines() if "normal" in line]
    assert [line[-2:] for line in lines] == [["-", "-"], ["-2.0", "3s"]]


def test_watch_outlasts_an_outage(disk, between_looks, monkeypatch):
    look = status.queue_statuses

    def down(*args):
        monkeypatch.setattr(status, "queue_statuses", look)
        raise StoreUnavailable("It is down")

    between_looks(lambda: monkeypatch.setattr(status, "queue_statuses", down), disk.put)
    result = disk.run("status", "--watch", "--queue=normal", "--json", parse=False)
    assert [json.loads(line)[0]["ready_per_second"] for line in result.out.splitlines()] == [None, 0.25]
    assert result.err == "Warning: It is down\n"
