"""Plain kombu, with no worker."""

import datetime
import json

import kombu
import pytest

from kombu_hermes import Emitter, UnknownPriority
from kombu_hermes.transport.amqp import intake
from tests.support.processes import free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("rabbitmq")

OPTIONS = {"priorities": {110: "high", 100: "normal"}, "max_deliveries": 2}
NORMAL = kombu.Queue("normal", kombu.Exchange("work"), "normal")
#: As version 1 returned it to its queue after one crash, by way of the delay queues.
VERSION_1_HEADERS = {"hermes-crashes": 1, "hermes-returned-by": "0" * 32, "hermes-delay-125ms": True}


@pytest.fixture
def connect(rabbit):
    return lambda **options: kombu.Connection(rabbit.url(), transport_options=OPTIONS | options)


@pytest.fixture
def emitter(rabbit):
    with Emitter(rabbit.url(), **OPTIONS) as emitter:
        yield emitter


def get(connection, queue=NORMAL):
    return wait_until(lambda: queue(connection).get())


def crash(connection):
    """Hang up while holding a message, as a killed process does."""
    message = get(connection)
    connection.collect()
    return message


@pytest.mark.smoke
@pytest.mark.parametrize("confirm_publish", [False, True])
@pytest.mark.parametrize("exchange", ["", "work"])
def test_a_priority_picks_the_queue(rabbit, connect, exchange, confirm_publish):
    with connect(confirm_publish=confirm_publish) as connection:
        producer = connection.Producer(exchange=kombu.Exchange(exchange), routing_key="normal")
        for priority in (None, 110):
            producer.publish({"p": priority}, priority=priority, declare=[NORMAL], headers={"type": "job"})
        with pytest.raises(UnknownPriority, match="Unknown priority 999"):
            producer.publish({}, priority=999)
        assert get(connection, kombu.Queue("high")).delivery_info["priority"] == 110
        stored = json.loads(rabbit.take("normal").body)["message"]
    assert (stored["type"], stored["payload"]) == ("job", {"p": None})


def test_what_is_no_task_passes_through_a_private_queue_untouched(rabbit, connect):
    value = {"on": datetime.date(2024, 3, 9)}
    with connect() as connection, connection.SimpleQueue("private") as queue:
        queue.put(b"\xff")
        assert rabbit.take("private").body == b"\xff"
        queue.put(value)
        assert queue.get(timeout=30).payload == value


@pytest.mark.parametrize("body", [b"", b"secret \xff", b'{"message":"secret"}'])
def test_a_bad_body_goes_to_failed_byte_for_byte(rabbit, connect, emitter, body, caplog):
    with connect() as connection, connection.SimpleQueue("normal") as queue:
        rabbit.publish("normal", body, content_encoding="utf-8")
        emitter.emit("job", ["good"])
        assert queue.get(timeout=30).payload == ["good"]
    failed = rabbit.take("normal-failed")
    assert (failed.body or b"") == body
    assert f"{len(body)} bytes, sha256" in failed.headers["hermes-reason"]
    assert failed.headers["hermes-reason"] in caplog.text
    assert "secret" not in caplog.text


def test_a_rejected_message_goes_back_or_to_failed(rabbit, connect, emitter):
    sent = emitter.emit("job")
    with connect() as connection:
        for _ in range(3):
            get(connection).requeue()
        message = get(connection)
        assert (message.headers["id"], message.delivery_info["redelivered"]) == (sent.id, True)
        message.reject()
    assert rabbit.take("normal-failed").headers == {"hermes-reason": "Rejected without requeue"}
    assert rabbit.depth("normal") == 0


def test_a_message_stays_if_failed_cannot_take_it(rabbit, connect, caplog):
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    rabbit.channel().queue_declare("normal-failed", durable=True, auto_delete=False, arguments=full)
    with connect() as connection, connection.SimpleQueue("normal") as queue:
        rabbit.publish("normal", b"bad")
        queue.put(["good"])
        message = queue.get(timeout=30)
        message.ack()
    assert message.payload == ["good"]
    assert "refused a message for 'normal-failed'" in caplog.text
    assert rabbit.take("normal").body == b"bad"


def test_a_full_queue_still_gets_its_messages_back(rabbit, connect, emitter):
    policy = {"pattern": "^normal$", "definition": {"max-length": 1, "overflow": "reject-publish"}}
    rabbit.server.api("PUT", "policies", rabbit.name, "full", body=policy)
    emitter.emit("job", [1])
    with connect() as connection:
        message = get(connection)
        emitter.emit("job", [2])
        message.requeue()
        assert [get(connection).payload for _ in range(2)] == [[2], [1]]


def test_only_crashes_count_towards_max_deliveries(rabbit, connect, emitter):
    emitter.emit("job")
    for _ in range(3):
        with connect() as connection:
            get(connection)
    crash(connect())
    crash(connect())
    with connect() as connection:
        wait_until(lambda: NORMAL(connection).get() or rabbit.depth("normal-failed"))
    assert "stalled 2 times" in rabbit.take("normal-failed").headers["hermes-reason"]


def test_a_count_of_version_1_is_read(rabbit, connect, emitter):
    emitter.emit("job")
    rabbit.publish("normal", rabbit.take("normal").body, application_headers=VERSION_1_HEADERS)
    with connect(max_deliveries=1) as connection:
        assert NORMAL(connection).get() is None
    assert rabbit.depth("normal-failed") == 1


def test_a_backlog_that_is_all_redelivered_is_not_all_sent_round(rabbit, connect, emitter, monkeypatch):
    monkeypatch.setattr(intake, "_LONGEST_CRASH", 2)
    for number in range(5):
        emitter.emit("job", [number])
    with rabbit.channel() as holder:
        for _ in range(5):
            holder.basic_get("normal")
    wait_until(lambda: rabbit.depth("normal") == 5)
    with connect() as connection:
        assert [get(connection).payload[0] for _ in range(5)] == [2, 3, 4, 0, 1]


def test_the_next_url_takes_over_when_the_first_is_down(rabbit, emitter):
    emitter.emit("job", ["sent"])
    urls = f"{rabbit.url(port=free_port())};{rabbit.url()}?priorities=100:normal"
    with kombu.Connection(urls) as connection:
        connection.ensure_connection(interval_start=0, max_retries=3)
        assert get(connection).payload == ["sent"]
        assert ":guest@" not in connection.as_uri()
