"""Times as people type them, and as spreadsheets and data frames export them."""

import json

import pytest


@pytest.mark.parametrize(
    "eta", ["2100-01-01 00:00:00 UTC", " 2100-01-01T00:00:00Z ", "2100-01-01t00:00:00z", 4102444800.0]
)
def test_a_time_may_be_spelled_in_several_ways(disk, eta):
    disk.run("emit", "--file", "-", input=json.dumps({"type": "a", "eta": eta}))
    assert disk.run("list", "--json").json[0]["due"] == 4102444800


@pytest.mark.parametrize(
    ("eta", "said"),
    [
        (1801011200000, "milliseconds"),  # Python would read this one as a date in 1801.
        (47514.375, "day number"),
        ("20300131", "hyphens"),
        (203001310900, "hyphens"),
    ],
)
def test_a_number_that_is_not_unix_seconds_is_not_taken_for_them(disk, eta, said):
    assert said in disk.run("emit", "--file", "-", input=json.dumps({"type": "a", "eta": eta}), status=1).err
    assert said in disk.run("emit", "a", "--eta", eta, status=2).err
    assert disk.counts_of() == (0, 0, 0, 0)
