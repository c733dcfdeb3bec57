import time

import pytest

from kombu_hermes import Message
from kombu_hermes.stores.values import Failure, Item
from tests.store_fixtures import each_backend


def fail(queues, reason, type="job", ago=0, queue="normal", **fields):
    item = queues.broker.pack(queue, Message(type, {"n": 1}, **fields))
    item.lane = 0 if queue == "normal" else 7
    queues.store.put_failed(queue, item, Failure(reason, None, time.time() - ago))


@each_backend("browser")
def test_failures_are_grouped_by_type_and_exception(queues):
    fail(queues, "ValueError: one", ago=600)
    fail(queues, "ValueError: two")
    fail(queues, "KeyError: 'x'", id="key")
    fail(queues, "ValueError: one", type="*")
    queues.put("waiting")
    rows = queues.run("failures", "--json").json
    assert [(row["type"], row["error"], row["count"]) for row in rows] == [
        ("job", "ValueError", 2),
        ("*", "ValueError", 1),
        ("job", "KeyError", 1),
    ]
    assert rows[0]["last"] - rows[0]["first"] == pytest.approx(600, abs=30)
    assert queues.run("failures").out.splitlines()[1].endswith("two")
    assert queues.run("cancel", "--group", rows[1]["group"], "--yes", "--json").json["done"] == 1
    assert [row["id"] for row in queues.run("list", "--reason", "keyerror", "--json").json] == ["key"]
    assert len(queues.run("list", "--failed-since", "5m", "--json").json) == 2


@pytest.mark.parametrize(
    ("reason", "error"),
    [
        ("TimeoutError", "TimeoutError"),
        ("ValueError: KeyError: x", "ValueError"),
        ("app.export: OSError: full; app.notify: KeyError: 1", "OSError"),
        ("App\\Exceptions\\Declined: No funds in /app/Pay.php:7\nStack trace:", "App\\Exceptions\\Declined"),
        ("RuntimeException in /app/Pay.php:7", "RuntimeException"),
        ("No handler or task is registered for the type 'job' (9 bytes, sha256 1)", "NotRegistered"),
        ("Rejected without requeue", None),
    ],
)
def test_the_exceptions_class_is_read_from_the_reason(disk, reason, error):
    fail(disk, reason)
    assert disk.run("failures", "--json").json[0]["error"] == error


@each_backend("browser")
@pytest.mark.parametrize("queue", ["normal", "celery"])
def test_a_replay_can_reset_the_retries(queues, queue):
    fail(queues, "ValueError", queue=queue, id="worn", retries=3)
    fail(queues, "ValueError", queue=queue, id="fresh")
    assert queues.run("replay", "--reset-retries", "--yes", "--json").json["done"] == 2
    rows = queues.run("show", "--json").json
    assert sorted((row["id"], row["state"], row["retries"], row["payload"]) for row in rows) == [
        ("fresh", "ready", 0, {"n": 1}),
        ("worn", "ready", 0, {"n": 1}),
    ]
    assert rows[0]["priority"] == rows[1]["priority"]


def test_an_unreadable_body_has_a_group_and_is_replayed_as_it_is(disk):
    disk.store.put_failed("normal", Item(b"{cut", time.time()), Failure("The body is not JSON: why"))
    [row] = disk.run("failures", "--json").json
    assert (row["type"], row["error"]) == (None, "SerializeError")
    disk.run("replay", "--reset-retries", "--yes")
    assert [each.body for each in disk.stored("ready")] == [b"{cut"]
