"""The Hermes envelope, against recorded bodies and real PHP."""

import base64
import dataclasses
import json
import math
import random
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kombu_hermes import Message, SerializeError
from kombu_hermes.formats.hermes import HermesFormat
from tests.support.php import reencoded_by_php

SHARED, PRIVATE = HermesFormat(for_php=True), HermesFormat(for_php=False)
ROWS = [
    json.loads(line) for line in (Path(__file__).parents[1] / "wire/hermes.jsonl").read_bytes().splitlines()
]


def body_of(row):
    return base64.b64decode(row["body_base64"]) if "body_base64" in row else row["body"].encode()


def decode(body):
    return SHARED.decode(body, "hermes").message


def encode(message):
    return SHARED.encode(message, "hermes")


def envelope(**fields):
    return json.dumps({"message": {"id": "a", "type": "job", "created": 1, **fields}}).encode()


def nested(depth):
    payload = []
    for _ in range(depth - 1):
        payload = [payload]
    return payload


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_each_recorded_body_decodes_to_its_want(row):
    body = body_of(row)
    if row["want"] is None:
        with pytest.raises(SerializeError):
            decode(body)
    else:
        assert dataclasses.asdict(decode(body)) == row["want"]


def test_the_bytes_are_phps():
    body = encode(Message("report.export", {"n": 1}, "a", 1710000000.123456, 1710000060.0, 2))
    assert body == (
        b'{"message":{"id":"a","type":"report.export","created":1710000000.123456,'
        b'"payload":{"n":1},"execute_at":1710000060,"retries":2}}'
    )
    assert reencoded_by_php([body]) == [body]


def test_odd_times_and_retries_are_read_as_php_reads_them():
    odd = ["12", " 12 ", "1.5e1", ".5", "-3", "12abc", "0x1A", "1_0", "١٢", "", "nan", True, [], 2.9, None]
    bodies = [envelope(execute_at=value, retries=value) for value in odd]
    ours = [decode(body) for body in bodies]
    assert ours == [decode(body) for body in reencoded_by_php(bodies)]
    assert [message.execute_at for message in ours[:6]] == [12, 12, 15, 0.5, -3, None]


def test_an_empty_id_becomes_a_uuid():
    assert uuid.UUID(decode(envelope(id="")).id).version == 4


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "empty"),
        (b'{"message":{"payload":{"password":"hunter2', "not JSON"),
        (b'{"hunter2":"\xff"}', "not UTF-8"),
        (b'["hunter2"]', "not a Hermes envelope"),
        (envelope(id=["hunter2"]), '"id"'),
        (envelope(type=["hunter2"]), '"type"'),
        (envelope(created="hunter2"), '"created"'),
        (envelope(created=10**400), '"created"'),
        (envelope(payload=[math.nan]), "NaN"),
        (envelope(payload=nested(510)), "nested deeper"),
        (b"[" * 100_000, "nested deeper"),
        (envelope()[:-1] + b',"kombu":{"v":2}}', "version 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_a_reason_that_does_not_quote_it(body, reason):
    with pytest.raises(SerializeError, match=reason) as caught:
        decode(body)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        ([math.nan], "JSON"),
        ([-math.inf], "JSON"),
        (["\ud800"], "surrogate"),
        ({"\udfff": 1}, "surrogate"),
        ([2**63], "64 bits"),
        ({"a": [-(2**63) - 1]}, "64 bits"),
        (nested(510), "nested deeper"),
        ("text", "null"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_php_would_choke_on_or_change_is_refused(payload, reason):
    with pytest.raises(SerializeError, match=reason):
        encode(Message("job", payload))
    [by_php] = reencoded_by_php([envelope(payload=payload)])
    assert by_php is None or json.dumps(json.loads(by_php)["message"]["payload"]) != json.dumps(payload)


def test_what_lies_just_within_phps_limits_is_accepted_and_unchanged():
    payloads = [
        [2**63 - 1, -(2**63)],
        nested(509),
        ["9" * 30, 1e300, 5e-324],
        {"\0a": "\ufeff\u2028😀", "": 1},
    ]
    messages = [Message("job", payload) for payload in payloads]
    assert [decode(body) for body in reencoded_by_php(map(encode, messages))] == messages


def test_a_private_queue_takes_what_only_php_could_not():
    message = Message("job", [2**70, "\ud800"])
    assert decode(PRIVATE.encode(message, "celery")) == message


@pytest.mark.parametrize(
    "message",
    [Message(""), Message(7), Message("job", id=7), Message("job", retries="1"), Message("job", [{1}])],
)
def test_a_message_that_would_not_read_back_is_refused(message):
    with pytest.raises(SerializeError):
        encode(message)


def test_the_kombu_key_is_kept_by_us_and_dropped_by_php():
    message, extension = Message("job"), {"v": 1, "headers": {"a": 1}}
    body = SHARED.encode(message, "hermes", extension)
    assert SHARED.decode(body, "hermes").extension == extension
    by_php = SHARED.decode(*reencoded_by_php([body]), "hermes")
    assert (by_php.message, by_php.extension) == (message, None)


times = st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | times | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)
payloads = st.none() | st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=3)
words = st.text(min_size=1)


@given(st.builds(Message, words, payloads, words, times, st.none() | times, st.integers(0, 2**31)))
def test_any_message_survives_the_round_trip(message):
    assert decode(encode(message)) == message


@given(
    st.dictionaries(st.sampled_from(["id", "type", "created", "payload", "execute_at", "retries"]), values)
)
def test_any_fields_give_a_message_or_a_serialize_error(fields):
    try:
        message = decode(envelope(**fields))
    except SerializeError:
        assert {"id", "type", "created"} & set(fields)
    else:
        assert message.type == fields.get("type", "job")


def test_seeded_messages_survive_a_round_trip_through_php():
    choose = random.Random(1)

    def text():
        return "k" + "".join(chr(choose.randrange(choose.choice([128, 0xD800]))) for _ in range(8))

    def value(depth):
        number = choose.uniform(-1, 1) * 10.0 ** choose.randint(-20, 14)
        if depth and choose.random() < 0.6:
            return choose.choice([[value(depth - 1), number], {text(): value(depth - 1)}])
        return choose.choice([None, True, text(), number, choose.randrange(-(2**63), 2**63)])

    messages = [Message(text(), [value(4)], text(), choose.uniform(0, 4e9)) for _ in range(300)]
    assert [decode(body) for body in reencoded_by_php(map(encode, messages))] == messages
