"""Jobs that were recorded from Laravel 12 and 13."""

import copy
import dataclasses
import json
import pickle
from pathlib import Path

import pytest

from kombu_hermes import Message
from kombu_hermes.broker import Broker
from kombu_hermes.formats.laravel import LaravelFormat
from kombu_hermes.formats.laravel_context import CONTEXT_KEY
from kombu_hermes.formats.laravel_unique import lock_clues
from kombu_hermes.message import handled_message

LINES = (Path(__file__).parents[1] / "wire" / "laravel-recent.jsonl").read_text().splitlines()
RECENT = {row["name"]: row["body"].encode() for row in map(json.loads, LINES)}
FORMAT = LaravelFormat()


def message_of(name):
    return FORMAT.decode(RECENT[name], "default").message


def sent_while_handling(parent, message, queue="default", extension=None):
    token = handled_message.set(parent)
    try:
        return json.loads(Broker("laravel-redis://127.0.0.1:1").pack(queue, message, extension).body)
    finally:
        handled_message.reset(token)


@pytest.mark.parametrize("name", RECENT)
def test_nothing_in_their_payloads_needs_php(name):
    assert FORMAT.decode(RECENT[name], "default").unsupported is None


@pytest.mark.parametrize("name", ["context-12", "context-13"])
def test_context_is_a_read_only_mapping_without_the_hidden_entries(name):
    message = message_of(name)
    assert dict(message.context) == {"tenant": "acme"}
    with pytest.raises(TypeError):
        message.context["tenant"] = "other"
    assert "acme" not in repr(message) and hash(message)
    for twin in (pickle.loads(pickle.dumps(message)), copy.deepcopy(message), dataclasses.replace(message)):
        assert twin == message and twin.context.serialized == message.context.serialized
    assert message_of("rich-13").context == Message("job").context == {}


@pytest.mark.parametrize("extension", [None, {"v": 1}])
def test_what_a_handler_sends_inherits_the_context_but_not_the_lock(extension):
    document = json.loads(RECENT["unique-13"])
    document[CONTEXT_KEY]["data"] = {"tenant": 's:4:"acme";', "loop": 'O:1:"A":1:{s:1:"a";r:1;}'}
    document[CONTEXT_KEY]["hidden"]["token"] = "i:1;"
    parent = FORMAT.decode(json.dumps(document).encode(), "default").message

    child = sent_while_handling(parent, Message(r"App\Uniq"), extension=extension)

    assert child[CONTEXT_KEY] == {"data": document[CONTEXT_KEY]["data"], "hidden": {"token": "i:1;"}}
    assert CONTEXT_KEY not in sent_while_handling(message_of("unique-13"), Message("job"))
    assert "acme" not in str(sent_while_handling(parent, Message("job"), "celery"))


def test_a_context_of_ones_own_wins():
    child = sent_while_handling(message_of("context-13"), Message("job", context={"tenant": "zeta"}))
    assert child[CONTEXT_KEY] == {"data": {"tenant": 's:4:"zeta";'}, "hidden": {}}


@pytest.mark.parametrize("name", ["context-13", "unique-13"])
def test_a_retry_keeps_the_whole_context(name):
    retry = FORMAT.revise(RECENT[name], dataclasses.replace(message_of(name), retries=1), "default", {"v": 1})
    assert json.loads(retry)[CONTEXT_KEY] == json.loads(RECENT[name])[CONTEXT_KEY]


@pytest.mark.parametrize("wanted", [True, False])
def test_delete_when_missing_models_is_written_beside_the_command(wanted):
    body = FORMAT.encode(Message(r"App\Job", {"deleteWhenMissingModels": True} if wanted else {}), "default")
    assert json.loads(body)["deleteWhenMissingModels"] is wanted


def test_only_a_key_that_names_the_job_is_its_own():
    own, child = lock_clues(RECENT["unique-13"]), lock_clues(RECENT["child-of-unique"])
    assert (own.keys, own.owner, own.is_declared) == (
        (r"laravel_unique_job:App\Uniq:u",),
        "H6Hc2FhwZ9tUp9HX",
        True,
    )
    assert (child.keys[0], child.is_declared) == ("laravel_unique_job:Export:", False)
