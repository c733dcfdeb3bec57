"""What was public in release 0.1, commit 7242573, is still there, and is still called in the same way."""

import json
from pathlib import Path

import pytest
from celery import Celery

from celery_hermes import Hermes
from tests.compatibility.surface import describe

RELEASED = json.loads((Path(__file__).parent / "release_0_1" / "surface.json").read_text())
SCHEMES = {fact.partition("://")[0] for fact in RELEASED["facts"] if "://" in fact.split()[0]}
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


def takes_every_call(old, new):
    """Whether each call that fitted the old parameters means the same to the new ones."""
    positional = [each for each in old if each[1] in BY_POSITION]
    added = [each for each in new if each not in old]
    return (
        new[: len(positional)] == positional
        and all(each in new for each in old)
        and all(default is not None or kind.startswith("VAR_") for _, kind, default in added)
    )


def test_every_error_url_option_command_flag_and_extra_remains():
    # An unset "durable" is still taken as true. It is None so that a guess can be warned of.
    facts = {each.replace("durable=None", "durable=True") for each in describe(SCHEMES)["facts"]}
    assert sorted(set(RELEASED["facts"]) - facts) == []


def test_every_function_and_class_takes_the_calls_that_it_took():
    calls = describe(SCHEMES)["calls"]
    assert [name for name, old in RELEASED["calls"].items() if not takes_every_call(old, calls[name])] == []


def test_the_attributes_remain():
    app = Celery(set_as_current=False)
    hermes = Hermes(app)
    assert (hermes.app, hermes.ledger) == (app, None)


FIRST, SECOND = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        pytest.param([FIRST, SECOND, ["c", "KEYWORD_ONLY", "None"]], True, id="an optional one more"),
        pytest.param([FIRST, SECOND, ["c", "KEYWORD_ONLY", None]], False, id="a required one more"),
        pytest.param([FIRST], False, id="one fewer"),
        pytest.param([FIRST, ["c", "POSITIONAL_OR_KEYWORD", "1"], SECOND], False, id="moved"),
        pytest.param([FIRST, ["b", "KEYWORD_ONLY", "1"]], False, id="now by keyword only"),
        pytest.param([FIRST, ["b", "POSITIONAL_OR_KEYWORD", "2"]], False, id="another default"),
    ],
)
def test_the_comparison_notices_a_changed_signature(new, is_kept):
    assert takes_every_call([FIRST, SECOND], new) == is_kept
