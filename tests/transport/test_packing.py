import json
import math
from datetime import datetime, timezone
from decimal import Decimal
from functools import partial

import pytest
from celery import Celery
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kombu.serialization import registry

from kombu_hermes import SerializeError
from kombu_hermes.stores.values import Item
from tests.transport.helpers import bodies, publish, take_all

scalars = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e300, 1e300) | st.text()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
any_queue = pytest.mark.parametrize("queue", ["work", "hermes"], ids=["private", "shared"])
quickly = settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def connection(connect, disk_url):
    return connect(disk_url)


@pytest.fixture
def app(disk_url):
    with Celery(broker=disk_url, set_as_current=False) as app:
        yield app


@any_queue
@quickly
@given(
    body=st.lists(values, max_size=2) | st.dictionaries(st.text(), values, max_size=2),
    headers=st.dictionaries(st.sampled_from(["a", "id", "type", "eta", "retries"]), scalars, max_size=3),
    serializer=st.sampled_from(["json", "pickle", "msgpack"]),
    compression=st.sampled_from([None, "zlib"]),
)
def test_a_plain_message_comes_back_as_sent(connection, queue, body, headers, serializer, compression):
    options = {"serializer": serializer, "compression": compression, "correlation_id": "c", "declare": []}
    connection.default_channel.queue_declare(queue)
    publish(connection, body, queue, headers=dict(headers), **options)
    [message] = take_all(connection, queue)
    assert message.payload == body
    assert message.headers.items() >= headers.items()
    assert message.properties["correlation_id"] == "c"


@any_queue
@quickly
@given(
    args=st.lists(values, max_size=2),
    kwargs=st.dictionaries(st.sampled_from(["args", "kwargs", "0", "x"]), values, max_size=2),
    serializer=st.sampled_from(["json", "msgpack"]),
    retries=st.integers(0, 2),
)
def test_a_task_comes_back_as_celery_made_it(app, connection, queue, args, kwargs, serializer, retries):
    made = app.amqp.as_task_v2("id", "name", args, kwargs, retries=retries, group_id="g", reply_to="me")
    publish(
        connection, made.body, queue, headers=dict(made.headers), serializer=serializer, **made.properties
    )
    [message] = take_all(connection, queue)
    assert message.payload == [args, kwargs, made.body[2]]
    assert message.headers == made.headers
    assert message.properties.items() >= made.properties.items()


@pytest.mark.parametrize(
    ("args", "kwargs", "payload"),
    [
        ((), {}, []),
        (("once",), {}, ["once"]),
        ((), {"a": "once"}, {"a": "once"}),
        ((1,), {"a": "once"}, {"args": [1], "kwargs": {"a": "once"}}),
    ],
)
def test_php_reads_a_task_whose_payload_is_stored_once(app, directory, args, kwargs, payload):
    app.send_task("name", args, kwargs, queue="hermes", task_id="id")
    [stored] = [path.read_text() for path in directory.glob("hermes/new/*")]
    assert json.loads(stored)["message"].items() >= {"type": "name", "id": "id", "payload": payload}.items()
    assert stored.count("once") == bool(args or kwargs)


@any_queue
def test_kombus_json_types_and_a_chosen_repr_survive(app, connection, queue):
    moment = datetime(2030, 1, 2, tzinfo=timezone.utc)
    app.send_task("name", [Decimal("1.5"), moment], queue=queue, argsrepr="hidden", headers={"at": moment})
    [message] = take_all(connection, queue)
    assert message.payload[0] == [Decimal("1.5"), moment]
    assert (message.headers["argsrepr"], message.headers["at"]) == ("hidden", moment)


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (b"\xff\0", {}),
        ({1, 2}, {"serializer": "pickle"}),
        ([math.inf], {}),
        ([Decimal(1)], {"serializer": "pickle"}),
    ],
    ids=["bytes", "set", "infinity", "object"],
)
def test_what_json_cannot_hold_needs_a_private_queue(connection, body, options):
    publish(connection, body, **options)
    assert bodies(connection) == [body]
    with pytest.raises(SerializeError):
        publish(connection, body, "hermes", **options)
    assert bodies(connection, "hermes") == []


def test_task_protocol_1_needs_a_private_queue(app, connection):
    app.conf.task_protocol = 1
    app.send_task("name", [1], queue="work")
    assert bodies(connection)[0]["args"] == [1]
    with pytest.raises(SerializeError, match="task_protocol = 2"):
        app.send_task("name", [1], queue="hermes")


def test_an_oversized_message_is_refused(connect, disk_url):
    with pytest.raises(SerializeError, match="max_message_bytes"):
        publish(connect(disk_url, max_message_bytes=1000), "x" * 1000)


@pytest.mark.parametrize(
    ("payload", "extension", "body"),
    [
        ('{"a":1}', '"shape":"call","embed":{"chain":[]}', [[], {"a": 1}, {"chain": []}]),
        ('{"args":[1],"kwargs":{"a":2}}', '"shape":"both","embed":{}', [[1], {"a": 2}, {}]),
        ("[1]", '"shape":"plain"', [1]),
        (
            "null",
            '"shape":"opaque","body":"aGk=","content_type":"text/plain","content_encoding":"utf-8"',
            "hi",
        ),
    ],
    ids=["call", "both", "plain", "opaque"],
)
def test_version_1_opens(connection, payload, extension, body):
    stored = (
        f'{{"message":{{"id":"i","type":"t","created":1,"payload":{payload},"execute_at":null,"retries":0}},'
        f'"kombu":{{"v":1,"headers":{{"h":1}},"properties":{{"priority":3}},"route":["x","k"],{extension}}}}}'
    )
    connection.connection.store.put("work", Item(stored.encode(), 1))
    [message] = take_all(connection)
    assert (message.payload, message.headers["h"]) == (body, 1)
    assert message.delivery_info.items() >= {"exchange": "x", "routing_key": "k", "priority": 3}.items()


def test_an_apps_own_json_decoder_is_used(connection, monkeypatch):
    monkeypatch.setitem(registry._decoders, "application/json", partial(json.loads, parse_float=Decimal))
    publish(connection, [0.1])
    assert bodies(connection) == [[Decimal("0.1")]]


@pytest.mark.parametrize("headers", [{}, {"task": "add", "id": "1"}])
@pytest.mark.parametrize(
    "body",
    [
        '[[12345678901234567.89, 1.10], {}, {"chain": null}]',
        '[["ž"],{"a":1,"a":2},{}]',
        '[[1], {}, {"chord": null, "chain": null, "errbacks": null, "callbacks": null}]',
        ' {"a": 1E3}\n',
        "[1e999]",
    ],
)
def test_a_private_queue_carries_a_json_body_byte_for_byte(connection, headers, body):
    connection.default_channel.queue_declare("work")
    options = {"content_type": "application/json", "content_encoding": "utf-8", "declare": []}
    publish(connection, body, "work", headers=dict(headers), **options)
    assert [each.body for each in take_all(connection, "work")] == [body.encode()]


@any_queue
def test_a_header_may_be_infinite(connection, queue):
    publish(connection, [1], queue, headers={"limits": [math.inf, -math.inf], "share": math.nan})
    [message] = take_all(connection, queue)
    assert message.headers["limits"] == [math.inf, -math.inf] and math.isnan(message.headers["share"])


def test_json_keeps_the_encoding_that_its_serializer_named(connection):
    publish(connection, b'{"a": 1}', content_type="application/json", content_encoding="binary")
    [message] = take_all(connection)
    assert (message.body, message.content_encoding) == (b'{"a": 1}', "binary")
