import time

import pytest
from celery import Celery
from prometheus_client.parser import text_string_to_metric_families

from celery_hermes import Hermes
from celery_hermes.monitoring.counters import CounterWriter
from celery_hermes.monitoring.registry import WorkerReport, write_report
from kombu_hermes import Message
from tests.cli.test_doctor import findings
from tests.store_fixtures import each_backend
from tests.store_fixtures.redis import RedisServer
from tests.support.small_disk import SmallDisk
from tests.support.waiting import wait_until


def register(queues, *names, key="key"):
    """A stand-in for a worker's report. tests/monitoring has the real workers."""
    now = queues.store.records.now()
    task = {"id": "a1", "type": "job", "queue": names[0], "since": now - 90}
    report = WorkerReport("w1@host", 41, list(names), 1, 1, [task], now, now, False, False, now)
    write_report(queues.store.records, key, report)


@each_backend("records")
def test_health_needs_a_worker_for_each_queue_and_no_long_wait(queues):
    queues.put(age=120)
    assert "No worker is running, with 1 message ready" in queues.run("health", status=1).out
    assert findings(queues.run("doctor", "--json", "--strict", status=1), "workers")[0].startswith("warning")
    register(queues, "high")
    assert "No worker takes from normal" in queues.run("health", status=1).out
    queues.run("health", "-Q", "high")
    register(queues, "high", "normal")
    assert [(row["check"], row["level"]) for row in queues.run("health", "--json").json] == [
        ("store", "ok"),
        ("workers", "ok"),
        ("waiting", "ok"),
    ]
    assert "has waited" in queues.run("health", "--max-wait", "0", status=1).out
    queues.run("pause", "normal")
    assert "normal is paused" in queues.run("health", "--max-wait", "0").out
    assert set(queues.store.queues()) <= {"high", "normal"}


def test_doctor_strict_fails_for_a_wedged_worker(disk, monkeypatch):
    monkeypatch.setattr("celery_hermes.operations.health._SECOND_LOOK_SECONDS", 0)
    disk.put(age=30)
    now = time.time()
    report = WorkerReport("w1@host", 41, ["normal"], 1, 0, [], now - 60, now - 60, False, False, now)
    write_report(disk.store.records, "key", report)
    assert "w1@host is stuck" in findings(disk.run("doctor", "--json", "--strict", status=1), "workers")[0]


def test_stats_reach_back_as_far_as_they_are_told(disk):
    counters = CounterWriter(bool)
    for minutes_ago in (6 * 24 * 60, 90, 30, 0):
        counters.add(time.time() - 60 * minutes_ago, {"job": {"done": 1}})
        counters.write(disk.store.records)
    periods = (["--since=5m"], [], ["--since=2h"], ["--since=7d"])
    assert [disk.run("stats", "--json", *each).json[0]["done"] for each in periods] == [1, 2, 3, 4]


def test_health_fails_for_a_full_or_dead_store(queues_at, tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        queues = queues_at(server.url())
        register(queues, "normal")
        queues.run("health")
        with server.client() as client:
            client.config_set("maxmemory", 1)
        assert findings(queues.run("health", "--json", status=1), "store")[0].startswith("problem")
    assert "Cannot reach Redis" in queues.run("health", status=1).out


def test_health_fails_for_a_full_disk(queues_at, tmp_path):
    with SmallDisk(tmp_path / "small") as small:
        queues = queues_at(f"hermes://{small.path}/queues")
        register(queues, "normal")
        queues.run("health")
        small.fill()
        assert findings(queues.run("health", "--json", status=1), "store")[0].startswith("problem")


@each_backend(only={"sqs"})
def test_a_store_with_no_records_says_what_it_cannot_tell(queues):
    assert findings(queues.run("health", "--json"), "workers")[0].startswith("skipped")
    assert "no place for workers" in queues.run("stats", status=1).err
    assert "no place for workers" in queues.run("workers", "list", status=1).err
    assert "hermes_workers" not in queues.run("status", "--prometheus").out


def test_workers_and_counts_are_printed(disk):
    assert "No worker is running" in disk.run("workers", "list").err
    assert "No worker has ended" in disk.run("stats").err
    register(disk, "normal")
    register(disk, "normal", key="same name")
    counters = CounterWriter(bool)
    counters.add(
        time.time(), {"job": {"done": 1200, "failed": 2, "runs": 4, "run_seconds": 1, "longest_run": 2}}
    )
    counters.write(disk.store.records)
    line = disk.run("workers", "list").out.splitlines()[1].split()
    assert line[:4] + line[6:8] == ["w1@host", "busy", "normal", "1/1", "job", "(1m"]
    assert disk.run("workers", "list", "--json").json[0]["jobID"] is None
    assert disk.run("stats").out.splitlines()[2].split() == ["job", "1,200", "2", "0", "-", "250ms", "2.0s"]
    samples = [
        ((sample.name, *sample.labels.values()), sample.value)
        for family in text_string_to_metric_families(disk.run("status", "--prometheus").out)
        for sample in family.samples
    ]
    values = dict(samples)
    assert len(values) == len(samples)
    assert values["hermes_messages_total", "job", "done"] == 1200
    assert values["hermes_message_run_seconds_count", "job"] == 4
    assert values["hermes_workers", "busy"] == 2


@each_backend()
def test_status_lists_the_queue_that_the_app_forwards_to_with_its_schedule(cli, queues, backend):
    app = queues.app()
    Hermes(app, forward_to={100: "php"})

    def counts():
        [row] = [row for row in cli(app, "status", "--json").json if row["is_forward_target"]]
        return row["queue"], row["ready"], row["delayed"]

    assert counts() == ("php", 0, 0)
    assert len(cli(app, "status", "-Q", "php", "--json").json) == 1

    queues.put()
    [claim] = wait_until(lambda: queues.store.claim(["normal"], 1, fresh=True))
    queues.store.forward(claim, "php")
    queues.put(queue="php", delay=600)
    wait_until(lambda: counts() == ("php", 1, 1))


def test_doctor_notices_a_forward_queue_that_nobody_drains(cli, disk):
    app = disk.app()
    Hermes(app, forward_to="php")
    disk.put(queue="php")
    assert findings(cli(app, "doctor", "--json"), "forwarding") == ["ok:  "]
    disk.put(queue="php", age=600)
    assert "nobody has taken one that is 10m" in findings(cli(app, "doctor", "--json"), "forwarding")[0]
    register(disk, "normal")
    cli(app, "health")


@pytest.mark.parametrize(
    ("conf", "level"), [({}, "warning"), ({"task_acks_late": True}, "ok"), ({"task_acks_late": False}, "ok")]
)
def test_doctor_advises_late_acks_until_the_app_has_chosen(cli, disk, conf, level):
    app = disk.app()
    app.conf.update(conf)

    @app.task(shared=False)
    def add(a, b):
        return a + b

    assert findings(cli(app, "doctor", "--json"), "acks")[0].startswith(level)


@each_backend(only={"disk", "redis"})
def test_an_app_that_only_wants_a_broker_sees_no_trace_of_php(cli, queues_at, url):
    app, queues = Celery(broker=url, set_as_current=False), queues_at(url)
    printed = cli(app, "status").err
    queues.put(queue="celery", type="stranger")
    queues.put(queue="other")
    for command in (["status"], ["doctor"], ["types"], ["show"], ["pause", "--all"]):
        result = cli(app, *command)
        printed += result.out + result.err
    for command in ("failures", "stats", "limits", "recurring", "workers list", "health"):
        result = cli(app, *command.split(), status=int(command == "health"))
        printed += result.out + result.err
    assert [word for word in ("PHP", "Python", "priorities", "Priority", "Hermes(") if word in printed] == []
    assert [row["queue"] for row in cli(app, "status", "--json").json] == ["celery", "other"]
    queues_at(url).put(queue="hermes")
    assert cli(app, "status", "--json").json[0]["queue"] == "hermes"


def test_status_works_when_the_apps_tasks_cannot_be_imported(cli, disk):
    app = disk.app()
    app.conf.imports = ["no_such_module"]
    assert "Cannot import the app's tasks" in cli(app, "status").err


@each_backend("lines")
def test_blocked_messages_are_seen_cancelled_and_moved(queues):
    for id in ("one", "two"):
        queues.put(id)
        [claim] = queues.store.claim(["normal"], 1, fresh=True)
        queues.store.lines.block(claim, "0" * 32, time.time())
    assert queues.run("status", "-Q", "normal", "--json").json[0]["blocked"] == 2
    assert "Blocked" in queues.run("status").out
    assert (
        'hermes_queue_messages{queue="normal",state="blocked"} 2' in queues.run("status", "--prometheus").out
    )
    assert queues.run("types", "--json").json[0]["blocked"] == 2
    assert sorted(row["id"] for row in queues.run("list", "--state=blocked", "--json").json) == ["one", "two"]
    assert queues.run("show", "one", "--json").json[0]["state"] == "blocked"
    assert queues.run("cancel", "--id", "one", "--state", "blocked", "--yes", "--json").json["done"] == 1
    queues.run("move", "-Q", "normal", "--to-queue", "high", "--yes")
    assert (queues.ids("ready", "high"), queues.store.counts("normal").blocked) == (["two"], 0)


def test_a_queue_that_artisan_has_paused_is_shown_so_and_its_wait_is_no_fault(
    cli, laravel_url, open_broker, redis_client
):
    url = f"{laravel_url}{'&' if '?' in laravel_url else '?'}cache_prefix=cache:&cache_db=0"
    broker = open_broker(url)
    broker.store.put("default", broker.pack("default", Message("job", created=time.time() - 3600)))
    register(broker, "default")
    redis_client.set("laravel_database_cache:illuminate:queue:paused:redis:default", "b:1;")
    assert [row["paused"] for row in cli(url, "status", "--json").json] == [True]
    assert "default is paused" in cli(url, "health").out
    assert "php artisan queue:resume" in cli(url, "resume", "default", status=1).err
