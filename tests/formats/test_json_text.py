"""The quick reader and writer, beside Python's own ``json``."""

import datetime
import decimal
import enum
import json
import math
import uuid

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kombu_hermes import SerializeError
from kombu_hermes.formats import json_text

TEXT = st.text(st.characters(exclude_categories=()))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)
NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,24})?([eE][+-]?[0-9]{1,3})?", fullmatch=True)
AROUND_64_BITS = st.integers(2**63 - 2, 10**20 + 2).flatmap(lambda each: st.sampled_from([each, -each]))


@given(VALUES.map(json.dumps) | NUMBERS | AROUND_64_BITS.map(str))
@example("-0")
@example("-0.0")
@example("1e999")
@example("19999999999999999999")
@example('{"a": 1, "b": 2, "a": 3}')
@example('"\\ud800 \\ud83d\\ude00 \\u0000"')
def test_a_body_is_read_as_python_reads_it(text):
    assert repr(json_text.loads(text.encode())) == repr(json.loads(text))


@given(VALUES | AROUND_64_BITS)
@example([(1, 2), {1: 2, None: 3}, -0.0, 1e16, enum.IntEnum("Size", "small").small])
def test_a_private_body_holds_what_python_would_have_written(value):
    body = json_text.dumps_private(value)
    assert body.isascii()
    assert repr(json.loads(body)) == repr(json.loads(json.dumps(value)))


@pytest.mark.parametrize(
    "value", [math.nan, math.inf, b"", {1}, datetime.date.min, decimal.Decimal(1), uuid.UUID(int=0), object()]
)
def test_a_private_body_refuses_what_json_does_not_hold(value):
    with pytest.raises(SerializeError, match="cannot be written as JSON"):
        json_text.dumps_private({"value": value})
