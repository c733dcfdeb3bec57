import json
import math
import subprocess
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kombu_hermes import SerializeError
from kombu_hermes.formats.php import reader, writer
from kombu_hermes.laravel import PhpEnum, PhpObject, Private, Protected, to_datetime
from tests.support.processes import require

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, min_size=1, max_size=4),
    max_leaves=12,
)
RICH = (
    b'O:1:"J":6:{s:1:"a";O:1:"M":1:{s:4:"\0*\0n";d:0.5;}s:1:"b";r:2;s:1:"c";E:3:"K:A";'
    b's:1:"d";a:2:{i:0;b:1;i:1;R:7;}s:1:"e";C:1:"U":2:{ab}s:4:"\0J\0f";N;}'
)


def read(data):
    return reader.loads(data).value


def php(code, stdin=""):
    require("php")
    return subprocess.run(["php", "-r", code], input=stdin.encode(), capture_output=True, check=True).stdout


@given(VALUES)
def test_plain_values_read_back_unchanged(value):
    assert repr(read(writer.dumps(value).encode())) == repr(value)


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, len(RICH)), st.integers(0, 3), st.binary(max_size=2)), max_size=3))
def test_damaged_input_gives_plain_data_or_our_error(edits):
    data = RICH
    for position, cut, insert in edits:
        data = data[:position] + insert + data[position + cut :]
    try:
        value = read(data)
    except SerializeError as error:
        assert "near byte" in str(error) or isinstance(error, reader.BeyondLimits)
    else:
        assert json.loads(json.dumps(value)) == value


def test_every_truncation_is_refused():
    for end in range(len(RICH)):
        with pytest.raises(SerializeError, match="malformed"):
            read(RICH[:end])


def test_php_reads_what_we_write_and_we_read_what_it_writes():
    value = {
        "text": 'žltý "😀";\0',
        "list": [1.0, 1e100, -0.0, math.inf, -math.inf, -(2**63), None, True, []],
    }
    assert repr(
        read(php("echo serialize(unserialize(stream_get_contents(STDIN)));", writer.dumps(value)))
    ) == repr(value)
    assert math.isnan(read(writer.dumps(math.nan).encode()))


def test_references_are_numbered_as_php_numbers_them():
    data = php("""
        enum K { case A; }
        $n = 5; $o = (object) ['x' => 1]; $p = (object) ['y' => 2];
        echo serialize([&$n, &$n, $o, $o, K::A, K::A, $p, $p, [3 => 'a', 'k' => 'b']]);
    """)
    o, p, k = (
        {"__class__": "stdClass", "x": 1},
        {"__class__": "stdClass", "y": 2},
        {"__class__": "K", "name": "A"},
    )
    assert read(data) == [5, 5, o, o, k, k, p, p, {"3": "a", "k": "b"}]


def test_no_property_hides_another_or_the_class():
    data = php("""
        class A { private $same = 'a'; private $own = 1; }
        class B extends A { private $same = 'b'; public $__class__ = 'fake'; }
        echo serialize(new B);
    """)
    assert read(data) == {"__class__": "B", "same": "b", "A::same": "a", "own": 1, "B::__class__": "fake"}


def doubling(times):
    members = "".join(f"i:{n};a:2:{{i:0;R:{n + 1};i:1;R:{n + 1};}}" for n in range(1, times))
    return f'a:{times}:{{i:0;s:1:"x";{members}}}'.encode()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"a:1:{i:0;" * 100_000, "deeper than 128"),
        (b"a:2:{i:0;" + b"a:1:{i:0;" * 127 + b"N;" + b"}" * 127 + b"i:1;a:1:{i:0;R:2;}}", "deeper than 128"),
        (b"a:500001:{" + b"i:0;N;" * 500_001 + b"}", "more than 500000 values"),
        (doubling(60), "repeat more than"),
        (b'O:1:"A":1:{s:1:"a";r:1;}', "contains itself"),
        (b'a:3:{i:0;C:1:"U":4:{i:1;}i:1;i:7;i:2;R:3;}', "serializes itself"),
    ],
    ids=["depth", "depth by reference", "values", "doubling", "cycle", "uncountable"],
)
def test_input_past_a_limit_is_refused(data, reason):
    with pytest.raises(reader.BeyondLimits, match=reason):
        read(data)


@pytest.mark.parametrize(
    "data",
    [b"N;N;", b"a:9999999999:{", b's:9999999999:"";', b"a:1:{N;N;}", b"R:0;", b'E:1:"K";', b'O:0:"":0:{}'],
)
def test_malformed_input_is_refused(data):
    with pytest.raises(SerializeError, match="malformed"):
        read(data)


def test_a_dict_never_becomes_an_object():
    assert writer.dumps({"__class__": "Evil"}) == 'a:1:{s:9:"__class__";s:4:"Evil";}'


def test_visibility_is_written_into_the_name():
    value = PhpObject(
        r"\A\B", {"a": Protected(1), "b": Private(2), "c": Private(PhpEnum("K", "X"), owner="P")}
    )
    assert writer.dumps(value) == (
        'O:3:"A\\B":3:{s:4:"\0*\0a";i:1;s:6:"\0A\\B\0b";i:2;s:4:"\0P\0c";E:3:"K:X";}'
    )


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (2**63, "64 bits"),
        ("\ud83d", "surrogate"),
        (b"raw", "type bytes"),
        ({None: 1}, "key"),
        ([Private(1)], "marks a property"),
        (PhpObject('A":0:{}'), "not the name of a PHP class"),
        (PhpObject("A", {"\0*\0a": 1}), "NUL"),
        (json.loads("[" * 129 + "]" * 129), "deeper than 128"),
    ],
    ids=range(8),
)
def test_what_php_could_not_read_is_not_written(value, reason):
    with pytest.raises(SerializeError, match=reason):
        writer.dumps(value)


def test_dates_convert_in_both_directions():
    moment = datetime(2024, 7, 9, 16, 0, 0, 5, timezone(timedelta(hours=2)))
    *dates, abbreviated = read(
        php("""
            $at = fn ($zone) => new DateTime("2024-07-09 $zone");
            echo serialize(array_map($at, ['16:00:00.000005 +02:00', '16:00:00.000005 Europe/Prague',
                                           '14:00:00.000005 Z', '16:00 CEST']));
        """)
    )
    dates.append(read(writer.dumps(moment).encode()))
    assert [to_datetime(date) for date in dates] == [moment] * 4
    with pytest.raises(SerializeError, match="abbreviation"):
        to_datetime(abbreviated)
    with pytest.raises(SerializeError, match="known time zone"):
        to_datetime(dates[1] | {"timezone": "Nowhere/Land"})
