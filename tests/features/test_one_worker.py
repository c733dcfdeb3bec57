"""What needs no worker of its own."""

import json
import sys
import time
import urllib.request
from datetime import datetime, timedelta, timezone

import celery
import pytest
from celery import chain, chord, group
from celery.exceptions import (
    NotRegistered,
    SoftTimeLimitExceeded,
    TaskRevokedError,
    TimeLimitExceeded,
)

from kombu_hermes.stores.values import State
from tests.support.processes import free_port, is_listening
from tests.support.waiting import wait_until

WAIT = 30


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("serializer", ["json", "pickle", "msgpack"])
def test_serializers_and_compression(app, serializer, compression):
    result = app.send_task("add", ["ž"], {"b": "!"}, serializer=serializer, compression=compression)
    assert result.get(WAIT) == "ž!"


def test_pickle_carries_objects(app):
    moment = datetime(2030, 1, 1, tzinfo=timezone.utc)
    result = app.send_task("add", [moment, timedelta(days=1)], serializer="pickle")
    assert result.get(WAIT) == moment + timedelta(days=1)


def test_countdown_and_eta_are_never_early(app):
    due = time.time() + 0.3
    eta = datetime.fromtimestamp(due, timezone(timedelta(hours=5)))
    results = [app.send_task("now", countdown=0.3), app.send_task("now", eta=eta)]
    assert min(result.get(WAIT) for result in results) >= due - 0.001


def test_an_expired_task_is_recorded_as_revoked(app):
    with pytest.raises(TaskRevokedError, match="expired"):
        app.send_task("now", countdown=0.1, expires=0.05).get(WAIT)


def test_a_retry_keeps_its_route_and_priority(app):
    assert app.send_task("route", [2], priority=7).get(WAIT) == [2, "routed", 7]


def test_reject_with_requeue_runs_again(app):
    assert app.send_task("reject", [True]).get(WAIT) == "redelivered"


def test_reject_without_requeue_goes_to_failed(site, app, open_broker):
    id, browser = app.send_task("reject", [False]).id.encode(), open_broker(site.url).browser
    [failed] = site.project.wait_until(
        lambda: [each for each in browser.scan("celery", State.FAILED) if id in each.body]
    )
    assert "on purpose" in failed.failure.reason


def test_a_task_whose_process_was_killed_runs_again(app):
    assert app.send_task("die").get(WAIT) == "redelivered"


def test_failures_reach_the_caller(app):
    with pytest.raises(KeyError, match="on purpose"):
        app.send_task("fail").get(WAIT)
    with pytest.raises(NotRegistered):
        app.send_task("nobody's").get(WAIT)


def test_time_limits_end_a_task(app):
    with pytest.raises(SoftTimeLimitExceeded):
        app.send_task("overrun", soft_time_limit=0.1).get(WAIT)
    with pytest.raises(TimeLimitExceeded):
        app.send_task("overrun", time_limit=0.1).get(WAIT)


def test_a_running_task_reports_its_progress(site, app):
    result = app.send_task("progress", ["reported"])
    site.project.wait_until(lambda: result.state == "PROGRESS")
    assert result.info == {"done": 1}
    site.project.open_gate("reported")
    assert result.get(WAIT) is None


def consumed_queues(site, app):
    queues = app.control.inspect([site.worker.name], timeout=WAIT).active_queues()[site.worker.name]
    return [queue["name"] for queue in queues]


def test_a_topic_exchange_routes_a_task(site, app):
    ask = {"destination": [site.worker.name], "reply": True, "timeout": WAIT}
    assert app.control.add_consumer("feeds", "news", "topic", "feed.#", **ask)
    wait_until(lambda: "feeds" in consumed_queues(site, app))  # Celery replies before it binds the queue.
    result = app.send_task("route", [1], exchange="news", routing_key="feed.import.rss")
    assert result.get(WAIT) == [1, "feed.import.rss", 0]


def test_a_delayed_task_is_in_no_worker_and_can_be_revoked(site, app, open_broker):
    name, browser = site.worker.name, open_broker(site.url).browser
    result = app.send_task("now", countdown=86400)
    app.send_task("now").get(WAIT)
    assert app.control.inspect([name], timeout=WAIT).scheduled() == {name: []}
    result.revoke()
    wait_until(lambda: result.id in app.control.inspect([name], timeout=WAIT).revoked()[name])
    if celery.VERSION >= (5, 6):  # Before, Celery stores the state only when the task is due.
        with pytest.raises(TaskRevokedError):
            result.get(WAIT)
    assert [each for each in browser.scan("celery", State.DELAYED) if result.id.encode() in each.body]


def test_celery_migrate_brings_tasks_from_stock_redis(site, app, redis_url):
    stock = redis_url.replace("hermes-redis", "redis")
    with app.connection_for_write(stock) as connection:
        result = app.send_task("add", [1, 2], connection=connection)
    migrate = site.project.celery("-A", "app", "migrate", "--timeout", "1", stock, site.url)
    assert migrate.returncode == 0, migrate.stderr
    assert result.get(WAIT) == 3


def test_canvas(app):
    def add(*args):
        return app.signature("add", args)

    def total():
        return app.signature("total")

    assert chain(add(1, 2), add(3), add(4))().get(WAIT) == 10
    assert group(add(number, 1) for number in range(20))().get(WAIT) == list(range(1, 21))
    assert chord([add(1, 1), add(2, 2) | add(1), chord([add(1, 2)], total())], total())().get(WAIT) == 10
    assert chord([add([1], [2]), add([3], [])], add([]))().get(WAIT) == [[1, 2], [3]]
    assert app.send_task("fan_out", [3]).get(WAIT) == 6
    assert chord([app.signature("recruit"), add(1, 1)], total())().get(WAIT) == 23
    with pytest.raises(KeyError, match="on purpose"):
        chord([add(1, 1), app.signature("fail")], total())().get(WAIT)


def test_inspect_and_terminate(site, app):
    name = site.worker.name
    inspect = app.control.inspect([name], timeout=WAIT)
    result = app.send_task("hold", ["inspected"])
    site.project.wait_until(lambda: result.id in [task["id"] for task in inspect.active()[name]])
    assert inspect.ping() == {name: {"ok": "pong"}}
    assert inspect.stats()[name]["broker"]["transport"].startswith("hermes")
    result.revoke(terminate=True, signal="SIGKILL")
    with pytest.raises(TaskRevokedError):
        result.get(WAIT)


def test_a_worker_adds_and_cancels_a_queue(site, app):
    ask = {"destination": [site.worker.name], "reply": True, "timeout": WAIT}
    result = app.send_task("add", [1, 2], queue="extra")
    assert app.control.add_consumer("extra", **ask)
    assert result.get(WAIT) == 3
    assert app.control.cancel_consumer("extra", **ask)
    wait_until(lambda: "extra" not in consumed_queues(site, app))


def test_celery_events_shows_a_task(site, app):
    with site.project.start(sys.executable, "-m", "celery", "-A", "app", "events", "--dump") as events:
        events.wait_for_log("heartbeat")
        id = app.send_task("add", [1, 2]).id
        events.wait_for(lambda: any(id in line and "succeeded" in line for line in events.log.splitlines()))


def test_flower_shows_the_worker_and_a_task(site, app):
    port = free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def api(path):
        with opener.open(f"http://127.0.0.1:{port}/api/{path}", timeout=WAIT) as response:
            return json.load(response)

    command = (sys.executable, "-m", "celery", "-A", "app", "flower", "--address=127.0.0.1", f"--port={port}")
    with site.project.start(*command, env={"FLOWER_UNAUTHENTICATED_API": "1"}) as flower:
        flower.wait_for(lambda: is_listening(port))
        flower.wait_for(lambda: api("workers?status=1").get(site.worker.name))
        id = app.send_task("add", [1, 2]).id
        flower.wait_for(lambda: api("tasks").get(id, {}).get("result") == "3")
        flower.wait_for(lambda: "stats" in api("workers?refresh=1").get(site.worker.name, {}))


def test_celery_purge_takes_ready_and_delayed_tasks(site, app, open_broker):
    app.send_task("now", queue="unattended")
    app.send_task("now", queue="unattended", countdown=1000)
    purge = site.project.celery("-A", "app", "purge", "-f", "-Q", "unattended")
    assert "Purged 2 messages" in purge.stdout
    counts = open_broker(site.url).store.counts("unattended")
    assert (counts.ready, counts.delayed) == (0, 0)
