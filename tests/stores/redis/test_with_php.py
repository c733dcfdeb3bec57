"""Real workers beside the PHP stand-in for Hermes, over phpredis."""

import json
import sys
import time
from pathlib import Path

import pytest

from kombu_hermes import Emitter
from tests.stores.redis.helpers import PRIORITIES, counts_of
from tests.support.php import Php
from tests.support.processes import require

EXAMPLE = Path(__file__).parents[3] / "examples" / "redis"
PAYLOAD = {"text": "žltý/kôň", "big": 2**53 + 1, "sum": 0.1 + 0.2, "list": [1, None]}
APP = """
from celery_hermes import Hermes
hermes = Hermes(app, shutdown=True)

@hermes.handler("job")
def job(message):
    note([message.id, message.payload])

@hermes.handler("hold")
def hold(message):
    note("holding")
    gate("go")
"""
each_layout = pytest.mark.parametrize(
    "options",
    [{"global_keyprefix": "shop:"}, {"layout": "zset", "stats_key": "hermes_stats"}],
    ids=["set", "zset"],
)


@each_layout
def test_python_runs_what_php_emits_by_priority_and_when_due(redis_url, project, connect, options):
    php = Php(redis_url, PRIORITIES, **options)
    usual, urgent = php.emit("job", PAYLOAD), php.emit("job", [1], priority=110)
    project.write_app(APP, redis_url, {"priorities": PRIORITIES, **options})
    worker = project.worker()
    assert project.wait_for_notes(2) == [[urgent, [1]], [usual, PAYLOAD]]
    due = time.time() + 1
    later = php.emit("job", PAYLOAD, execute_at=due)
    assert project.wait_for_notes(3)[2] == [later, PAYLOAD]
    assert time.time() >= due
    php.shutdown()
    assert worker.wait() == 0
    assert counts_of(connect(**options), "hermes") == (0, 0, 0, 0)


@each_layout
def test_php_runs_what_python_sends_with_no_python_worker(redis_url, project, connect, options):
    php = Php(redis_url, PRIORITIES, **options)
    project.write_app("", redis_url, {"priorities": PRIORITIES, **options})
    client = project.client()
    with Emitter(redis_url, priorities=PRIORITIES, **options) as emitter:
        ids = [client.send_task("task", kwargs=PAYLOAD, queue="high").id, emitter.emit("job", PAYLOAD).id]
        client.send_task("private", kwargs=PAYLOAD)
        worker = php.worker(project)
        ids.append(emitter.emit("job", PAYLOAD, countdown=0.2).id)
        ids.append(client.send_task("task", kwargs=PAYLOAD, queue="hermes", countdown=0.4).id)
    worker.wait_for(lambda: len(worker.events()) >= 4)
    events = worker.events()
    assert [event["priority"] for event in events] == [110, 100, 100, 100]
    assert {event["id"]: event["payload"] for event in events} == dict.fromkeys(ids, PAYLOAD)
    connect(**options).shutdown_signal().send()
    assert worker.wait() == 0


@each_layout
def test_both_kinds_of_worker_share_a_queue_and_run_each_message_once(
    redis_url, redis_client, project, options
):
    php = Php(redis_url, PRIORITIES, **options)
    project.write_app(APP, redis_url, {"priorities": PRIORITIES, **options}, worker_prefetch_multiplier=1)
    project.worker(pool="prefork")
    php_worker = php.worker(project, {"job": {"seconds": 0.01}})
    soon = time.time() + 0.5
    ids = php.emit_many({"type": "job", "execute_at": soon if n % 2 else None} for n in range(300))
    project.wait_until(lambda: len(project.notes()) + len(php_worker.events()) >= len(ids))
    project.wait_until(lambda: not redis_client.keys("*:claims"))
    by_python, by_php = [note[0] for note in project.notes()], [each["id"] for each in php_worker.events()]
    assert by_python and by_php
    assert sorted(by_python + by_php) == sorted(ids)
    counted = redis_client.zrange("hermes_stats", 0, -1, withscores=True)
    assert counted == ([(b"job", 0)] if "stats_key" in options else [])


def test_a_lease_outlasts_a_long_task_and_ends_with_its_worker(redis_url, redis_client, project, broker):
    php = Php(redis_url)
    project.write_app(APP, redis_url, {"visibility_timeout": 2})
    first = project.worker()
    php.emit("hold")
    project.wait_for_notes(1)
    [(token, first_end)] = redis_client.zrange("{hermes}:leases", 0, -1, withscores=True)
    project.worker()
    project.wait_until(lambda: redis_client.zscore("{hermes}:leases", token) > first_end + 3)
    assert (project.notes(), php.drain()) == (["holding"], [])
    first.kill()
    project.open_gate("go")
    project.wait_until(lambda: counts_of(broker, "hermes") == (0, 0, 0, 0))
    assert project.notes() == ["holding", "holding"]


def test_the_example(redis_server, redis_client, project):
    require("php")
    env = {"REDIS_PORT": str(redis_server.port), "PYTHONPATH": str(EXAMPLE)}
    celery = (sys.executable, "-m", "celery", "--workdir", EXAMPLE, "-A", "app")
    assert project.start("php", EXAMPLE / "emit.php", env=env).wait() == 0
    worker = project.start(*celery, "worker", "-c", 1, env=env)
    worker.wait_for_log("Exported report 7")
    worker.wait_for_log("Report 7 is ready")
    [forwarded] = worker.wait_for(lambda: redis_client.smembers("exports_php"))
    assert json.loads(forwarded)["message"]["payload"] == {"invoice": 12}
    status = project.start(*celery, "hermes", "status", env=env)
    assert status.wait() == 0
    assert "exports_php" in status.log
