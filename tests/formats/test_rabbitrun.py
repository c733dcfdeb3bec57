import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kombu_hermes import Message, SerializeError
from kombu_hermes.formats.rabbitrun import PubSubFormat, RabbitRunFormat

JOBS, PUBSUB = RabbitRunFormat(), PubSubFormat()
CURRENT, OLDER, VERSION_1 = (Path(__file__).parents[1] / "wire" / "rabbitrun.jsonl").read_bytes().splitlines()

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=5)
payloads = st.lists(scalars, max_size=3) | st.dictionaries(st.text(max_size=5), scalars, max_size=3)
times = st.floats(0, 4e9)


def test_the_type_is_the_queue_and_the_id_is_the_jobs():
    message = JOBS.decode(CURRENT, "renamed").message
    assert (message.type, message.id, message.payload) == ("renamed", "7", {"id": 7, "to": "späť/"})
    assert JOBS.decode(OLDER, "emails").message.id == "41"


@pytest.mark.parametrize("payload", ["[]", '{"id":null}', '{"id":true}', '{"id":[1]}', '{"id":""}'])
def test_a_job_with_no_usable_id_gets_a_fresh_one(payload):
    body = f'{{"payload":{payload},"queue":"q"}}'.encode()
    assert JOBS.decode(body, "q").message.id != JOBS.decode(body, "q").message.id


def test_version_1_of_our_key_is_read():
    envelope = JOBS.decode(VERSION_1, "emails")
    assert envelope.message == Message("add", [1, 2], "a-1", 1710000000.5, 1710000060, 2)
    assert envelope.extension == {"v": 1, "shape": "call"}


@pytest.mark.parametrize(("payload", "text"), [({"a": 1}, '{"a":1}'), (None, "[]")])
def test_a_new_job_is_what_rabbitrun_would_write(payload, text):
    assert JOBS.encode(Message("q", payload), "q").decode() == f'{{"payload":{text},"queue":"q"}}'


@given(
    st.builds(Message, st.text(min_size=1), payloads, st.text(), times, st.none() | times, st.integers(1, 99))
)
def test_what_rabbitrun_has_no_place_for_survives(message):
    envelope = JOBS.decode(JOBS.encode(message, "q"), "q")
    assert (envelope.message, envelope.extension) == (message, None)


def test_a_job_that_has_a_row_names_it_where_old_and_new_releases_look():
    assert json.loads(JOBS.encode(Message("q", {"id": 7}, "7"), "q")) == {
        "payload": {"id": 7},
        "queue": "q",
        "id": 7,
    }
    assert "id" not in json.loads(JOBS.encode(Message("q", {"id": 7}), "q"))


def test_a_retry_keeps_what_only_php_reads():
    retry = dataclasses.replace(JOBS.decode(OLDER, "emails").message, retries=1, execute_at=5.0)
    body = JOBS.revise(OLDER, retry, "emails", {"v": 1})
    assert json.loads(body).items() >= json.loads(OLDER).items()
    assert JOBS.decode(body, "emails").message == retry


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"secret", "not JSON"),
        (b'["secret"]', 'no "payload"'),
        (b'{"payload":"secret"}', 'no "payload"'),
        (b'{"payload":["secret"],"kombu":{"v":2}}', "format version 1"),
        (b'{"payload":["secret"],"kombu":{"v":1,"message":{"id":1}}}', "needs an id and a type"),
    ],
)
def test_a_bad_job_is_refused_and_not_quoted(body, reason):
    with pytest.raises(SerializeError, match=reason) as caught:
        JOBS.decode(body, "q")
    assert "secret" not in str(caught.value)


@given(payloads)
def test_a_broadcast_is_the_bare_payload(payload):
    body = PUBSUB.encode(Message("news", payload), "news")
    message = PUBSUB.decode(body, "news").message
    assert (json.loads(body), message.payload, message.type) == (payload, payload, "news")


@pytest.mark.parametrize(
    ("message", "extension", "reason"),
    [
        (Message("news", retries=1), None, "cannot be retried"),
        (Message("other"), None, "carries no type"),
        (Message("news"), {"shape": "both"}, "only a payload"),
        (Message("news"), {"shape": "call", "embed": {}}, "only a payload"),
    ],
)
def test_a_broadcast_refuses_what_it_would_lose(message, extension, reason):
    with pytest.raises(SerializeError, match=reason):
        PUBSUB.encode(message, "news", extension)


def test_a_scalar_is_no_broadcast():
    with pytest.raises(SerializeError, match="neither an object nor a list"):
        PUBSUB.decode(b"7", "news")
