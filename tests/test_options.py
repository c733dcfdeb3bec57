"""Transport options, from a dict and from a URL."""

import warnings

import pytest

from kombu_hermes import ConfigurationError, UnknownOptionWarning, UnknownPriority
from kombu_hermes.broker import Broker

URL = "hermes:///never/made"


def options(query="", **given):
    return Broker(URL + query, given).options


def test_the_defaults_are_hermess():
    found = options(visibility_timeout=None)
    assert (found.priorities, found.visibility_timeout, found.polling_interval) == ({100: "hermes"}, 300, 1)
    assert (found.max_deliveries, found.max_message_bytes, found.serializer) == (10, 64 * 2**20, None)
    assert (found.fsync, found.dir_mode, found.file_mode) == (False, None, None)


def test_scalars_come_from_the_url_and_transport_options_win():
    found = options("?fsync=on&dir_mode=2770&visibility_timeout=0.5&max_deliveries=3", max_deliveries=4)
    assert (found.fsync, found.dir_mode, found.visibility_timeout) == (True, 0o2770, 0.5)
    assert found.max_deliveries == 4


@pytest.mark.parametrize(
    "found",
    [
        options(priorities={"9": "low", 110: "high", "100": "normal"}),
        options("?priorities=9:low,110:high,100:normal"),
    ],
)
def test_priorities_are_ordered_as_numbers(found):
    assert found.shared_queues() == ["high", "normal", "low"]
    assert (found.queue_for(9), found.priority_of("high"), found.priority_of("celery")) == ("low", 110, None)
    with pytest.raises(UnknownPriority, match=r"^Unknown priority 999$"):
        found.queue_for(999)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("priorities", ["hermes"]),
        ("priorities", {"high": 110}),
        ("priorities", {100: ""}),
        ("priorities", {100: "a", "100": "b"}),
        ("visibility_timeout", -1),
        ("visibility_timeout", "nan"),
        ("visibility_timeout", "soon"),
        ("visibility_timeout", True),
        ("visibility_timeout", []),
        ("polling_interval", 0),
        ("max_deliveries", 0),
        ("max_deliveries", 1.5),
        ("max_message_bytes", "1MB"),
        ("fsync", "maybe"),
        ("serializer", "no.such.module"),
        ("serializer", "json:JSONDecoder"),
    ],
)
def test_a_bad_value_names_its_option(name, value):
    with pytest.raises(ConfigurationError, match=f"'{name}'"):
        options(**{name: value})


def test_a_url_cannot_name_code(tmp_path, monkeypatch):
    (tmp_path / "from_a_url.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError, match="'serializer' cannot come from a URL"):
        options("?serializer=from_a_url.Serializer")


def test_an_unknown_option_gets_the_nearest_name_unless_it_is_celerys():
    with pytest.warns(UnknownOptionWarning, match="'visiblity_timeout'.*Did you mean 'visibility_timeout'"):
        assert options("?visiblity_timeout=5").visibility_timeout == 300
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert options(max_retries=3, interval_start=0) == options()


def test_another_transports_url_is_refused_without_its_password():
    with pytest.raises(ConfigurationError, match="hermes-redis://") as caught:
        Broker("redis://:hunter2@localhost")
    assert "hunter2" not in str(caught.value)
