import json
import math
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kombu_hermes import Message, SerializeError
from kombu_hermes.formats.base import JobPolicy
from kombu_hermes.formats.laravel import LaravelFormat, fell_due, replayable
from kombu_hermes.formats.php import writer
from kombu_hermes.laravel import PhpObject, Private

FORMAT = LaravelFormat()
LINES = (Path(__file__).parents[1] / "wire" / "laravel.jsonl").read_text().splitlines()
RECORDED = {row["name"]: row["body"].encode() for row in map(json.loads, LINES)}
UNREADABLE = {"push-raw-no-attempts", "py-not-json", "py-nan", "py-object-char-length", "queue-restart"}
CALL = r"Illuminate\Queue\CallQueuedHandler@call"
EXPORT = r"App\Jobs\Export"
FAR = 4_000_000_000
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["hidden", "command"]), inner)
    ),
    max_leaves=3,
)


def decode(body):
    return FORMAT.decode(body if isinstance(body, bytes) else json.dumps(body).encode(), "default")


def encode(*fields, extension=None, **named):
    return FORMAT.encode(Message(*fields, **named), "default", extension)


def object_job(properties=None, **fields):
    return {"job": CALL, "data": {"command": writer.dumps(PhpObject(EXPORT, properties or {}))}, **fields}


@pytest.mark.parametrize("name", RECORDED)
def test_each_recorded_job_is_read_or_refused(name):
    if name in UNREADABLE:
        with pytest.raises(SerializeError):
            decode(RECORDED[name])
    else:
        envelope = decode(RECORDED[name])
        assert envelope.message.type.removeprefix("App\\Jobs\\") in ("Export", "Ship", "Plain", "Nope")
        assert (envelope.unsupported is not None) == (name == "object-job-chain")


def test_an_object_jobs_properties_are_plain_data():
    envelope = decode(RECORDED["object-job"])
    message = envelope.message
    assert (message.type, message.id, message.retries) == (EXPORT, "934e0021-8f4a-4711-9e96-377c75d7c552", 0)
    assert (message.payload["report"], message.payload["note"]) == ("žltý/😀", "private note")
    money = {"__class__": r"App\Jobs\Money", "cents": 1250, "cur": "EUR"}
    date = {"date": "2024-03-09 16:00:00.000000", "timezone_type": 3, "timezone": "UTC"}
    assert message.payload["opts"] == {
        "m": money,
        "again": money,
        "k": {"__class__": r"App\Jobs\Kind", "name": "A"},
        "at": {"__class__": "DateTimeImmutable", **date},
        "f": 1.0,
        "big": 2**63 - 1,
        "e": [],
    }
    assert envelope.policy == JobPolicy(2, (1, 5), None, 30)
    order = decode(RECORDED["object-job-model-identifier"]).message.payload["order"]
    assert (order["class"], order["id"]) == (r"App\Models\Order", 7)


def test_a_string_jobs_payload_is_its_data():
    assert decode(RECORDED["string-job"]).message.payload == json.loads(RECORDED["string-job"])["data"]
    assert decode(RECORDED["string-job-no-data"]).message.payload is None
    assert decode(RECORDED["string-job-released"]).message.retries == 1


# Written from each release's source. Only 8 was recorded.
@pytest.mark.parametrize(
    ("fields", "policy"),
    [
        pytest.param({"id": "i", "attempts": 2}, JobPolicy(), id="5.1"),
        pytest.param(
            {"id": "i", "attempts": 1, "displayName": "x", "maxTries": 0, "timeout": 0},
            JobPolicy(math.inf),
            id="5.4",
        ),
        pytest.param(
            {"id": "i", "attempts": 1, "displayName": "x", "delay": 7, "timeoutAt": FAR},
            JobPolicy(None, (7,), FAR),
            id="5.8",
        ),
        pytest.param(
            {"uuid": "i", "id": "x", "attempts": 1, "displayName": "x", "backoff": None, "delay": 60},
            JobPolicy(),
            id="12",
        ),
    ],
)
def test_each_releases_fields_mean_what_they_meant(fields, policy):
    body = json.dumps(object_job(**fields)).encode()
    envelope = decode(body)
    assert (envelope.message.type, envelope.message.id, envelope.message.retries) == (EXPORT, "i", 1)
    assert envelope.policy == policy
    revised = FORMAT.revise(body, Message(EXPORT, retries=2), "default", {"v": 1})
    assert json.loads(revised)["attempts"] == fields["attempts"] + 1


@pytest.mark.parametrize(
    ("fields", "policy"),
    [
        ({"attempts": 0, "maxTries": 9}, JobPolicy(8)),
        ({"attempts": 1, "maxTries": 9}, JobPolicy(1)),
        ({"attempts": 1, "maxTries": 1}, JobPolicy(0)),
        ({"attempts": 1, "maxTries": 1, "retryUntil": FAR}, JobPolicy(1)),
        ({"attempts": 1, "retryUntil": 5}, JobPolicy(retry_until=5)),
    ],
)
def test_max_exceptions_makes_an_attempt_the_last(fields, policy):
    assert decode(object_job(maxExceptions=2, **fields)).policy == policy


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"job": "IlluminateQueueClosure", "data": {"closure": "x"}}, "closure"),
        (object_job({"then": [PhpObject(r"Illuminate\Queue\SerializableClosure")]}), "closure"),
        (object_job({"batchId": "9b7e2a3c-51d4-4c0e-8f6a-0d2c5e7b1a94"}), "batch"),
        (object_job({"debounceOwner": "abc"}), "debounced"),
        ({"job": CALL, "data": {"command": 'O:1:"A":1:{s:1:"a";r:1;}'}}, "contains itself"),
        ({"job": CALL, "data": {"command": 'C:1:"A":0:{}'}}, "serializes itself"),
    ],
)
def test_a_job_that_needs_php_says_why(job, reason):
    assert reason in decode(job).unsupported


def test_empty_bookkeeping_and_a_numeric_batch_id_need_no_php():
    assert decode(object_job({"batchId": 7, "uniqueLockOwner": "", "chained": []})).unsupported is None


@given(st.sampled_from(["object-job", "string-job"]), st.data())
def test_any_value_in_any_field_gives_a_job_or_our_error(name, data):
    document = json.loads(RECORDED[name])
    keys = st.sampled_from(
        [*document, "createdAt", "availableAt", "delay", "illuminate:log:context", "kombu"]
    )
    body = json.dumps(document | data.draw(st.dictionaries(keys, JSON, max_size=4))).encode()
    assert (fell_due(body) or 0) <= time.time()
    try:
        message = decode(body).message
    except SerializeError as error:
        assert "private note" not in str(error)
    else:
        assert isinstance(message.type, str) and message.id and message.retries >= 0


@pytest.mark.parametrize("type", [EXPORT, "report.export"])
def test_a_message_reads_back_unchanged(type):
    message = Message(type, {"a": [1, {"b": "ž"}]}, "id", 1710000000.123456, 1710000060.5, 2)
    assert decode(FORMAT.encode(message, "default")).message == message


def test_what_kombu_publishes_is_a_string_job_that_keeps_its_whole_name():
    for name in (EXPORT, "a@b"):
        envelope = decode(encode(name, {"empty": {}}, extension={"v": 1}))
        assert (envelope.message.type, envelope.message.payload) == (name, {"empty": {}})
        assert envelope.extension == {"v": 1}


def test_public_properties_set_the_rules_as_in_laravel():
    until = datetime.fromtimestamp(FAR, timezone.utc)
    properties = {"tries": 3, "backoff": [1, 5], "retryUntil": until, "timeout": Private(9)}
    assert decode(encode(EXPORT, properties)).policy == JobPolicy(2, (1, 5), FAR, None)


@pytest.mark.parametrize("name", ["tries", "maxExceptions", "timeout", "retryUntil"])
def test_a_rule_that_is_no_number_is_refused(name):
    with pytest.raises(SerializeError, match=f"{name}.*must be a number"):
        encode(EXPORT, {name: "30s"})


def test_a_replay_keeps_the_bytes_of_a_job_that_can_still_run():
    live = json.dumps(object_job(attempts=5, maxTries=1, retryUntil=FAR)).encode()
    for body in (live, RECORDED["object-job"], RECORDED["string-job-released"], b"?"):
        assert replayable(body) == body


def test_an_object_job_needs_named_properties():
    with pytest.raises(SerializeError, match="Class@method"):
        encode(EXPORT, [1])


@pytest.mark.parametrize("name", ["object-job", "string-job"])
def test_a_retry_keeps_all_that_php_wrote(name):
    retry = Message("ignored", created=5, execute_at=9.5, retries=1)
    revised = json.loads(FORMAT.revise(RECORDED[name], retry, "default", {"v": 1}))
    added = {"attempts": 1, "createdAt": 5, "availableAt": "9.5", "kombu": {"v": 1}}
    assert repr(revised) == repr(json.loads(RECORDED[name]) | added)


def test_a_waiting_jobs_age_is_given_only_when_known():
    job = {"job": "A", "backoff": None, "createdAt": 100, "delay": 60, "attempts": 0}
    bodies = [
        json.dumps(job).encode(),
        json.dumps(job | {"attempts": 1}).encode(),
        RECORDED["string-job"],
        b"?",
    ]
    assert [fell_due(body) for body in bodies] == [160, None, None, None]
