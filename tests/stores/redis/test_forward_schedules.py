"""The schedule of the PHP workers that read a forward queue."""

import time

import pytest

from kombu_hermes import ConfigurationError
from kombu_hermes.stores.values import State
from tests.stores.redis.helpers import counts_of, look, php_body, put, take


@pytest.fixture
def strand(broker, redis_client):
    """PHP took a forwarded message. Two of its retries are overdue, and one is not."""

    def fill(schedule):
        put(broker, "hermes")
        broker.store.forward(take(broker, "hermes"), "php")
        redis_client.delete("php")
        redis_client.zadd(schedule, {php_body(1): 1, php_body(2): 2, php_body(3): time.time() + 3600})

    return fill


def advice(broker):
    checks = broker.store.checks([])
    return [finding.fix for name in ("key prefix", "forward schedules") for finding in checks[name]()]


@pytest.mark.parametrize(
    ("schedule", "query"), [("php_schedule", ""), ("retries", "?forward_schedules=php:retries")]
)
def test_it_is_counted_and_one_command_releases_what_is_due(
    strand, connect, redis_url, redis_client, project, schedule, query
):
    strand(schedule)
    broker = connect(redis_url + query)
    broker.store.maintain(["high", "hermes"])
    assert (look(broker, "high", "hermes"), counts_of(broker, "php")) == ([], (0, 3, 0, 0))
    assert advice(broker) == ["Run: hermes replay --queue php --overdue"]

    project.write_app("", redis_url + query)
    replayed = project.celery("-A", "app", "hermes", "replay", "--queue", "php", "--overdue", "--yes")
    assert replayed.returncode == 0, replayed.stderr

    assert redis_client.smembers("php") == {php_body(1), php_body(2)}
    assert advice(broker) == []
    assert (broker.store.purge("php"), redis_client.exists(schedule)) == (3, 0)


@pytest.mark.parametrize("schedule", ["retries", "php_hermes_schedule"])
def test_the_doctor_says_how_to_pair_one_with_another_name(strand, broker, schedule):
    strand(schedule)
    [fix] = advice(broker)
    assert f"forward_schedules=php:{schedule}." in fix and "schedule_key" not in fix


def test_another_programs_key_and_the_producers_schedule_are_never_taken_for_one(connect, redis_client):
    broker = connect(priorities={100: "normal"})
    redis_client.zadd("reports_schedule", {"monday": 1})
    redis_client.zadd("hermes_schedule", {php_body(): 1})
    for queue in ("reports", "hermes"):
        assert (list(broker.browser.scan(queue, State.DELAYED)), broker.store.purge(queue)) == ([], 0)
    assert redis_client.exists("reports_schedule", "hermes_schedule") == 2


@pytest.mark.parametrize("pairs", ["php", "high:later", "php:hermes_schedule", "php:high", "a:later,b:later"])
def test_a_pair_that_cannot_work_is_refused(connect, pairs):
    with pytest.raises(ConfigurationError, match="forward_schedules"):
        connect(forward_schedules=pairs)
