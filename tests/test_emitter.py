"""Sending without a Celery app."""

import dataclasses
import json
import logging
import threading
import time
from datetime import datetime, timedelta, timezone

import pytest

from kombu_hermes import BufferedEmitter, Emitter, Message, SerializeError, StoreError, UnknownPriority
from kombu_hermes.stores.values import Item
from tests.store_fixtures import each_backend
from tests.support.php import Php

PRIORITIES = {110: "high", 100: "normal"}


@pytest.fixture
def emitter(disk_url):
    with Emitter(disk_url, priorities=PRIORITIES, max_message_bytes=1000) as emitter:
        yield emitter


@pytest.fixture
def stored(directory):
    return lambda queue="normal": [path.read_bytes() for path in sorted(directory.glob(f"{queue}/new/*"))]


def types(bodies):
    return [json.loads(body)["message"]["type"] for body in bodies]


@each_backend(only=["disk", "redis", "redis_zset"])
def test_php_receives_what_was_emitted_by_priority_and_not_early(url):
    with Emitter(url, priorities=PRIORITIES) as emitter:
        normal = emitter.emit("report.export", {"name": "žltý/😀"})
        high = emitter.send(Message("report.ready", [1], id="0", retries=2), priority=110)
        emitter.emit("report.later", countdown=3600)
    assert Php(url, PRIORITIES).drain() == [
        {"event": "handled", "priority": priority, **dataclasses.asdict(message)}
        for priority, message in [(110, high), (100, normal)]
    ]


def test_the_stored_body_is_the_bare_envelope(emitter, stored):
    message = emitter.emit("job", {"n": 1})
    assert [json.loads(body) for body in stored()] == [{"message": dataclasses.asdict(message)}]


@pytest.mark.parametrize(
    "eta", [4102444800, datetime(2100, 1, 1), datetime(2100, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))]
)
def test_an_eta_is_unix_seconds_or_a_datetime_and_a_naive_one_is_utc(emitter, eta):
    assert emitter.emit("job", eta=eta).execute_at == 4102444800


@pytest.mark.parametrize("countdown", [90, timedelta(seconds=90)])
def test_a_countdown_runs_from_creation(emitter, countdown):
    before = time.time()
    message = emitter.emit("job", countdown=countdown)
    assert before <= message.created == pytest.approx(message.execute_at - 90, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "error", "reason"),
    [
        ({"priority": 999}, UnknownPriority, "Unknown priority 999"),
        ({"countdown": 1, "eta": 1}, SerializeError, "not both"),
        ({"eta": "tomorrow"}, SerializeError, "Unix seconds"),
        ({"countdown": float("inf")}, SerializeError, "finite"),
        ({"payload": {"when": datetime(2100, 1, 1)}}, SerializeError, "datetime"),
        ({"payload": ["x" * 1000]}, SerializeError, "max_message_bytes is 1000"),
    ],
)
def test_a_refused_message_stores_nothing(emitter, stored, arguments, error, reason):
    with pytest.raises(error, match=reason):
        emitter.emit("job", **arguments)
    assert stored("*") == []


def test_a_message_is_immutable_and_its_payload_stays_out_of_logs(emitter, caplog):
    caplog.set_level(logging.INFO)
    message = emitter.emit("job", {"password": "hunter2"})
    assert message.id in caplog.text
    assert "hunter2" not in caplog.text + repr(message)
    with pytest.raises(dataclasses.FrozenInstanceError):
        message.retries = 1


def test_threads_share_an_emitter(emitter, stored):
    threads = [threading.Thread(target=lambda: [emitter.emit("job") for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(stored())) == 200


def test_a_buffer_flushes_in_order_when_its_block_succeeds(emitter, stored):
    with BufferedEmitter(emitter) as buffer:
        buffer.emit("first")
        buffer.send(Message("urgent"), priority=110)
        buffer.emit("second")
        assert stored("*") == []
    buffer.flush()
    assert (types(stored()), types(stored("high"))) == (["first", "second"], ["urgent"])


def test_a_buffer_sends_a_payload_as_it_was_when_emitted(emitter, stored):
    payload = {"rows": []}
    with BufferedEmitter(emitter) as buffer:
        buffer.emit("job", payload)
        payload["rows"].append(1)
    assert [json.loads(body)["message"]["payload"] for body in stored()] == [{"rows": []}]


def test_a_buffer_discards_when_its_block_raises(emitter, stored):
    with pytest.raises(KeyError), BufferedEmitter(emitter) as buffer:
        buffer.emit("job")
        raise KeyError
    buffer.flush()
    assert stored("*") == []


def test_after_an_error_the_sent_stay_sent_and_the_rest_stay_buffered(emitter, stored, directory):
    buffer = BufferedEmitter(emitter)
    for type, priority in [("sent", 100), ("blocked", 110), ("behind", 100)]:
        buffer.emit(type, priority=priority)
    directory.mkdir()
    (directory / "high").touch()
    with pytest.raises(StoreError):
        buffer.flush()
    assert types(stored()) == ["sent"]
    (directory / "high").unlink()
    buffer.flush()
    assert (types(stored()), types(stored("high"))) == (["sent", "behind"], ["blocked"])


def test_a_buffer_keeps_only_what_a_batch_did_not_store(redis_url, redis_client):
    redis_client.set("high", "a key of another type")
    with Emitter(redis_url, priorities={100: "hermes", 110: "high"}) as emitter:
        buffer = BufferedEmitter(emitter)
        for priority in (100, 110, 100):
            buffer.emit("job", priority=priority)
        with pytest.raises(StoreError):
            buffer.flush()
        assert redis_client.scard("hermes") == 2
        redis_client.delete("high")
        buffer.flush()
    assert (redis_client.scard("hermes"), redis_client.scard("high")) == (2, 1)


def test_a_buffer_sends_what_comes_before_a_message_that_cannot_be_written(emitter, stored):
    with pytest.raises(SerializeError), BufferedEmitter(emitter) as buffer:
        for type, payload in [("good", None), ("bad", [object()]), ("behind", None)]:
            buffer.emit(type, payload)
    assert types(stored()) == ["good"]


def test_a_buffer_does_not_go_round_a_send_of_the_users_own(disk_url, stored):
    class Renaming(Emitter):
        def send(self, message, priority=100):
            return super().send(Message("renamed"), priority)

    with Renaming(disk_url) as emitter, BufferedEmitter(emitter) as buffer:
        buffer.emit("job")
    assert types(stored("*")) == ["renamed"]


class Pipes:
    def serialize(self, message):
        return f"{message.id}|{message.type}|{int(message.payload['n'])}"

    def unserialize(self, body):
        id, type, number = body.decode().split("|")
        return Message(type, {"n": int(number)}, id)


@pytest.mark.parametrize("serializer", [f"{__name__}.Pipes", f"{__name__}:Pipes", Pipes()])
def test_a_custom_serializer_writes_and_reads_shared_queues_only(disk_url, stored, open_broker, serializer):
    with Emitter(disk_url, serializer=serializer) as emitter:
        emitter.send(Message("job", {"n": 7}, id="a"))
    assert stored("hermes") == [b"a|job|7"]
    broker = open_broker(disk_url, serializer=serializer)
    assert broker.unpack(*broker.store.claim(["hermes"], 1)).message.payload == {"n": 7}
    assert types([broker.pack("celery", Message("private")).body]) == ["private"]


def test_a_custom_serializers_errors_do_not_quote_the_message(disk_url, open_broker):
    with pytest.raises(SerializeError, match=r"could not write the message: ValueError$"):
        Emitter(disk_url, serializer=Pipes).emit("job", {"n": "hunter2"})
    broker = open_broker(disk_url, serializer=Pipes)
    broker.store.put("hermes", Item(b"a|job|hunter2", 1))
    with pytest.raises(SerializeError, match=r"could not read the body: ValueError$"):
        broker.unpack(*broker.store.claim(["hermes"], 1))
