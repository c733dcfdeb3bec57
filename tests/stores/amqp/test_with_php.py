"""Both directions against php-amqplib, which tests/php/amqp.php drives as Hermes and RabbitRun do."""

import json
import time

import kombu
import pytest

from kombu_hermes import Emitter, StoreError
from tests.support.processes import Process
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("rabbitmq")

PAYLOAD = {"to": "späť/😀", "n": [1, 2.5, None]}
STYLES = {
    "hermes6": ("hermes-amqp", {}),
    "hermes5": ("hermes-amqp", {"durable": False}),
    "classic": ("rabbitrun-amqp", {}),
    "quorum": ("rabbitrun-amqp", {"queue_type": "quorum"}),
    "pubsub": ("rabbitrun-amqp", {"pubsub": ["jobs"]}),
}
each_queue_style = pytest.mark.parametrize("style", ["hermes6", "hermes5", "classic", "quorum"])


def settings(rabbit, style):
    scheme, options = STYLES[style]
    return rabbit.url(scheme), {"priorities": {100: "jobs"}, **options}


def emit(rabbit, style, **when):
    url, options = settings(rabbit, style)
    rabbit.require_style(style)
    with Emitter(url, **options) as emitter:
        return emitter.emit("jobs", PAYLOAD, **when)


def connect(rabbit, style):
    url, options = settings(rabbit, style)
    return kombu.Connection(url, transport_options=options)


@pytest.mark.smoke
@each_queue_style
def test_python_reads_what_php_sent(rabbit, style):
    rabbit.php(style, "jobs", "send", "jobs", json.dumps(PAYLOAD))
    with connect(rabbit, style) as connection, connection.SimpleQueue("jobs") as queue:
        message = queue.get(timeout=30)
        message.ack()
    assert (message.payload, message.headers["type"]) == (PAYLOAD, "jobs")
    assert rabbit.depth("jobs") == 0


@each_queue_style
def test_php_reads_what_python_sent_from_a_queue_that_python_declared(rabbit, style):
    sent = emit(rabbit, style)
    [body] = rabbit.php(style, "jobs", "take", 1)
    if style.startswith("hermes"):
        fields = {"id": sent.id, "type": "jobs", "created": sent.created, "execute_at": None, "retries": 0}
        assert body == {"message": fields | {"payload": PAYLOAD}}
    else:
        assert body == {"payload": PAYLOAD, "queue": "jobs"}


@pytest.mark.parametrize(("style", "extra"), [("hermes6", {}), ("classic", {"content_type": "text/plain"})])
def test_messages_are_persistent_and_have_only_phps_properties(rabbit, style, extra):
    emit(rabbit, style)
    assert rabbit.take("jobs").properties == {"delivery_mode": 2, **extra}


def test_php_gets_a_delayed_message_only_when_it_is_due(rabbit):
    sent = emit(rabbit, "hermes6", countdown=0.5)
    [body] = rabbit.php("hermes6", "jobs", "take", 1)
    assert time.time() >= body["message"]["execute_at"] == sent.execute_at


def test_a_delay_that_php_asked_for_is_kept_by_the_broker(rabbit, open_broker):
    rabbit.php("hermes6", "jobs", "send", "late", "[]", time.time() + 3600)
    rabbit.php("hermes6", "jobs", "send", "soon", "[]", due := time.time() + 1)
    with connect(rabbit, "hermes6") as connection, connection.SimpleQueue("jobs") as queue:
        message = queue.get(timeout=30)
        message.ack()
        assert (message.headers["type"], time.time() >= due) == ("soon", True)
        assert open_broker(rabbit.url()).store.counts("jobs").delayed == 1


@pytest.mark.parametrize(
    ("php", "python", "advice"),
    [
        ("hermes5", "hermes6", "durable=false"),
        ("hermes6", "hermes5", "durable=true"),
        ("quorum", "classic", "queue_type=quorum"),
        ("classic", "quorum", "queue_type=classic"),
        ("pubsub", "classic", "the option pubsub"),
    ],
)
def test_a_406_names_the_option_to_set(rabbit, php, python, advice):
    rabbit.php(php, "jobs", "send", "jobs", "[]")
    with pytest.raises(StoreError, match=f"406.*{advice}"):
        emit(rabbit, python)
    with connect(rabbit, python) as connection, pytest.raises(StoreError, match=f"406.*{advice}"):
        connection.SimpleQueue("jobs")


def test_every_subscriber_gets_every_broadcast(rabbit, tmp_path):
    with (
        Process(rabbit.php_command("pubsub", "jobs", "take", 3), tmp_path / "php.log") as php,
        connect(rabbit, "pubsub") as first,
        connect(rabbit, "pubsub") as second,
    ):
        php.wait_for_log("subscribed")
        queues = [first.SimpleQueue("jobs", no_ack=True), second.SimpleQueue("jobs", no_ack=True)]
        for queue in queues:
            queue.consumer.consume()
        rabbit.php("pubsub", "jobs", "send", "", json.dumps(PAYLOAD))
        emit(rabbit, "pubsub")
        emit(rabbit, "pubsub", countdown=0.1)
        assert [queue.get(timeout=30).payload for queue in queues * 3] == [PAYLOAD] * 6
        assert php.wait() == 0
        assert [json.loads(line) for line in php.log.splitlines()] == ["subscribed", *[PAYLOAD] * 3]
    wait_until(lambda: all("-delay-" in name for name in rabbit.queues()))
