import itertools
import json
import time
import uuid

import pytest

from celery_hermes.operations import messages
from celery_hermes.operations.filters import Where
from kombu_hermes import Message
from kombu_hermes.stores.filesystem.browser import FileBrowser
from tests.store_fixtures import each_backend


def listed(queues, *args):
    return sorted(str(row["id"]) for row in queues.run("list", "--json", *args).json)


@each_backend("browser")
def test_messages_are_found_in_every_state_and_left_there(queues):
    queues.one_in_each_state()
    rows = {row["id"]: row for row in queues.run("list", "--json").json}
    states = {"flying": "in_flight", "ready": "ready", "delayed": "delayed", "failed": "failed"}
    assert {id: row["state"] for id, row in rows.items()} == states
    assert rows["delayed"]["due"] == pytest.approx(time.time() + 3600, abs=60)
    assert (rows["failed"]["reason"], rows["failed"]["priority"]) == ("It broke", 100)
    assert queues.counts_of() == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("args", "ids"),
    [
        ("", "None a b c d"),
        ("--queue high", "b"),
        ("--state failed --state delayed", "c d"),
        ("--type mail.send", "a"),
        ("--type mail.*", "a b"),
        ("--type mail", ""),
        ("--type App\\Job[1] --type mail.send", "a c d"),
        ("--id a --id d", "a d"),
        ("--older-than 1d", "a"),
        ("--newer-than 1h --type *", "b c d"),
        ("--where user_id=7", "a b"),
        ("--where user_id=7 --where to.0=x", "b"),
        ("--overdue", "a"),
        ("--unreadable", "None"),
        ("--limit 1", "b"),
    ],
)
def test_filters(disk, args, ids):
    disk.put("a", type="mail.send", payload={"user_id": 7}, age=90000, delay=-100)
    disk.put("b", "high", "mail.bounce", {"user_id": "7", "to": ["x"]})
    disk.put("c", type="App\\Job[1]", payload={"user_id": 70}, delay=100)
    disk.put("d", type="App\\Job[1]", failure="why")
    disk.put_bytes(b"{")
    assert listed(disk, *args.split()) == ids.split()


@pytest.mark.parametrize(
    ("condition", "payload", "matches"),
    [
        ("a.b=1.0", {"a": {"b": 1}}, True),
        ("a.b=1", {"a.b": 1}, True),
        ("a=x=y", {"a": "x=y"}, True),
        ("a=", {"a": ""}, True),
        ("0=5", [5], True),
        ("a=1", {"args": [2], "kwargs": {"a": 1}}, True),
        ("a=null", {"a": None}, True),
        ("a=null", {}, False),
        ("a=true", {"a": 1}, False),
        ("a=1", {"a": True}, False),
        ('a="7"', {"a": 7}, False),
        ("1=5", [5], False),
        ("a=1", None, False),
    ],
)
def test_where(condition, payload, matches):
    assert Where.parse(condition).matches(payload) is matches


def test_list_keeps_payloads_to_itself_and_ids_whole(disk):
    disk.put("x" * 120, payload={"password": "hunter2"}, delay=5430)
    out = disk.run("list").out
    assert out.splitlines()[1].split()[:4] == ["x" * 120, "job", "normal", "delayed"]
    assert "due in 1h 30m" in out
    assert "hunter2" not in out + disk.run("list", "--json").out


def test_show_gives_the_payload_the_reason_and_the_traceback(disk):
    disk.put("a", payload={"name": "Žofia"}, failure="It broke")
    out = disk.run("show", "a").out
    assert '"name": "Žofia"' in out
    assert (
        "Reason     It broke\nTraceback  Traceback:\n             line 1\n           ValueError: no\n" in out
    )
    [row] = disk.run("show", "--id", "a", "--json").json
    assert (row["payload"], row["traceback"].splitlines()[-1]) == ({"name": "Žofia"}, "ValueError: no")


def test_show_fails_for_an_id_that_is_not_there(disk):
    disk.put("a")
    assert "No message matches" in disk.run("show", "b", status=1).err
    assert "No message has the id 'b'" in disk.run("show", "a", "b", status=1).err
    assert disk.run("list", "--id", "b", "--json").json == []


def test_show_gives_an_unreadable_body_and_survives_absurd_numbers(disk):
    disk.put_bytes(b"\xff{")
    disk.put_bytes(b'{"message":{"id":"a","type":"t","created":1e300,"execute_at":-1e300,"payload":[1e999]}}')
    out = disk.run("show").out
    assert "not UTF-8" in out
    assert "\\xff{" in out
    assert disk.run("show", "a", "--json").json[0]["payload"] == ["Infinity"]
    assert "overdue by over 999y" in disk.run("list").out


def test_a_laravel_job_with_no_date_has_no_age(queues_at, redis_server, redis_client):
    laravel = queues_at(redis_server.url("laravel-redis"))
    redis_client.rpush(
        "queues:normal", json.dumps({"uuid": "a", "job": "Mail@send", "data": {}, "attempts": 0})
    )
    assert laravel.run("list", "--json").json[0]["created"] is None
    assert listed(laravel, "--newer-than", "1h") == listed(laravel, "--older-than", "0") == []


def test_a_job_that_only_php_can_run_is_pointed_out(queues_at, laravel_url):
    laravel = queues_at(laravel_url)
    laravel.put("plain", type="App\\Export")
    laravel.put("batched", type="App\\Export", payload={"batchId": str(uuid.uuid4())})
    assert "Only PHP can run 1 of App\\Export" in laravel.run("types").err
    assert "it is part of a batch" in laravel.run("show", "batched").out


def test_a_scan_ends_although_the_queue_never_does(disk, monkeypatch):
    disk.put()
    [stored] = disk.stored("ready")
    monkeypatch.setattr(messages, "_UNCHECKED", 5)
    monkeypatch.setattr(FileBrowser, "scan", lambda *args: itertools.repeat(stored))
    assert "grows faster" in disk.run("list", "--queue", "normal", "--state", "ready").err


@pytest.mark.parametrize("command", ["list", "show", "types", "cancel", "replay"])
@pytest.mark.xdist_group("sqs")
def test_a_store_that_cannot_be_searched_says_so(cli, sqs_url, command):
    assert "hermes-sqs:// cannot show or pick out messages" in cli(sqs_url, command, status=1).err


def test_types_counts_stranded_retries_and_changes_nothing(redis, redis_client):
    stranded = Message("mail", None, created=time.time() - 4e7, execute_at=time.time() - 3e7, retries=2)
    redis_client.zadd("hermes_schedule", {redis.broker.pack("normal", stranded).body: stranded.execute_at})
    redis.put(type="mail", delay=3600)
    redis.put(type="mail", failure="why")
    redis.put_bytes(b"{")
    before = {key: redis_client.dump(key) for key in redis_client.keys()}  # noqa: SIM118
    mail, unreadable = redis.run("types", "--json").json
    assert mail.pop("oldest_seconds") == pytest.approx(4e7, abs=60)
    assert [mail[name] for name in ("type", "count", "overdue", "handled")] == ["mail", 3, 1, None]
    assert [mail[name] for name in ("ready", "delayed", "in_flight", "failed")] == [0, 2, 0, 1]
    assert (unreadable["type"], unreadable["count"]) == (None, 1)
    assert {key: redis_client.dump(key) for key in redis_client.keys()} == before  # noqa: SIM118


def test_types_knows_the_apps_handlers_and_tasks(cli, disk):
    from celery_hermes import Hermes

    app = disk.app()

    @app.task(name="by.task", shared=False)
    def task():
        pass

    for type in ("by.task", "by.handler", "by.php"):
        disk.put(type=type)

    def handled():
        return {row["type"] for row in cli(app, "types", "--json").json if row["handled"]}

    assert handled() == {"by.task"}
    Hermes(app).handler("by.handler")(lambda message: None)
    assert handled() == {"by.task", "by.handler"}
    assert [line.split()[-1] for line in cli(app, "types").out.splitlines()[2:]] == ["yes", "no", "yes"]
