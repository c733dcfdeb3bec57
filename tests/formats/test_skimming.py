"""A search's quick look at a body must never disagree with the worker's reading of it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kombu_hermes import Message
from tests.formats.test_hermes import PRIVATE, ROWS, body_of

ODD_VALUES = [
    *(b"null", b"true", b"0", b"-1", b"1.5", b"1e400", b"NaN", b"9" * 30, b"9" * 400, b"9" * 4400),
    *(
        b'""',
        b'"1"',
        b'"\\ud800"',
        b'"\xff"',
        b'"\\u0000"',
        b"[]",
        b"{}",
        b'{"v":2}',
        b'{"v":1}',
        b'{"v":true}',
    ),
    *(b"[1e400]", b"[" + b"9" * 30 + b"]", b'{"a":1,"a":2}', b"[" * 600 + b"]" * 600),
]


def check(body):
    if (outline := PRIVATE.skim(body)) is not None:
        envelope = PRIVATE.decode(body, "hermes")
        assert envelope.unsupported is None
        for name in ("id", "type", "payload", "created", "execute_at"):
            assert repr(getattr(outline, name)) == repr(getattr(envelope.message, name))
    return outline


def test_a_usual_body_is_skimmed():
    assert check(PRIVATE.encode(Message("žluť", {"n": [1, 2.5]}), "hermes"))


def test_the_recorded_bodies_agree():
    outlines = [check(body_of(row)) for row in ROWS]
    assert any(outlines)


@pytest.mark.parametrize(
    "field", ["id", "type", "payload", "created", "execute_at", "retries", "more", "kombu"]
)
def test_an_odd_value_in_any_field_agrees(field):
    document = {"message": {"id": "a", "type": "b", "payload": {}, "created": 1.5}}
    (document if field == "kombu" else document["message"])[field] = "@"
    for value in ODD_VALUES:
        check(json.dumps(document).encode().replace(b'"@"', value))


@settings(max_examples=300)
@given(st.integers(0, 130), st.integers(0, 3), st.binary(max_size=2) | st.sampled_from(ODD_VALUES))
def test_a_damaged_body_agrees(place, removed, inserted):
    body = PRIVATE.encode(Message("b", {"n": [1, "x"]}, "a", 1700000000.5, 1700000001), "hermes")
    check(body[:place] + inserted + body[place + removed :])
