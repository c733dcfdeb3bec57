"""``payload=Model``, models in ``emit``, and ``decode``."""

import dataclasses
import enum
import json
import subprocess
import sys
from collections import OrderedDict
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pydantic
import pytest
from celery import Celery

import kombu_hermes
from celery_hermes import Hermes, PayloadError
from kombu_hermes import ConfigurationError, Emitter, SerializeError
from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend
from tests.support.processes import require


class Size(enum.IntEnum):
    SMALL = 1


class Filters(pydantic.BaseModel):
    tags: list[str] = []


@dataclasses.dataclass
class Line:
    count: int
    options: dict[str, str]
    sent: datetime | None


class Order(pydantic.BaseModel):
    id: int = pydantic.Field(alias="orderId")
    lines: list[Line]
    filters: Filters
    note: str | None
    channel: str = "web"


def php_time(text, kind, zone):
    return {"date": text, "timezone_type": kind, "timezone": zone}


NOON = datetime(2026, 7, 1, 12, tzinfo=timezone.utc)


@pytest.fixture
def hermes():
    with Celery(set_as_current=False) as app:
        app.conf.update(task_always_eager=True, task_eager_propagates=True)
        yield Hermes(app)


@pytest.fixture
def read(hermes):
    def read(model, payload):
        got = []
        hermes.handler("job", payload=model)(got.append)
        hermes.emit("job", payload)
        return got[0].payload

    return read


@pytest.mark.parametrize(
    ("annotation", "written", "meant"),
    [
        (dict[str, int], [], {}),
        (dict[int, str], ["a", "b"], {0: "a", 1: "b"}),
        (OrderedDict[str, int], [], {}),
        (Filters, [], Filters()),
        (Filters | None, [], Filters()),
        (list[str], {"1": "b", "4": "e"}, ["b", "e"]),
        (list[str], {"2": "sorted", "0": "so"}, ["sorted", "so"]),
        (tuple[int, ...], {"1": "7"}, (7,)),
        (set[int], {"3": 3}, {3}),
        (list[list[Filters]], {"1": {"2": []}}, [[Filters()]]),
        (list[int] | dict[str, int], {"1": 1}, {"1": 1}),
        (int, "42", 42),
        (float, "1.5", 1.5),
        (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
        (bool, "1", True),
        (Size, "1", Size.SMALL),
        (Literal[1, 2], "2", 2),
        (str, "007", "007"),
        (datetime, php_time("2026-07-01 14:00:00.000000", 3, "Europe/Prague"), NOON),
        (datetime, php_time("2026-07-01 08:30:00.000000", 1, "-03:30"), NOON),
        (datetime, php_time("2026-07-01 14:00:00.000000", 2, "CEST"), NOON),
        (datetime | None, php_time("2026-07-01 12:00:00.000001", 3, "UTC"), NOON + timedelta(microseconds=1)),
        (date, php_time("2026-07-01 00:00:00.000000", 3, "Asia/Tokyo"), date(2026, 7, 1)),
        (dict, php_time("x", 3, "y"), php_time("x", 3, "y")),
    ],
)
def test_a_value_is_read_as_php_meant_it(read, annotation, written, meant):
    model = pydantic.create_model("Model", value=(annotation, ...))
    assert read(model, {"value": written}).value == meant


class Card(pydantic.BaseModel, extra="forbid"):
    number: str
    holder: str | None


class Transfer(pydantic.BaseModel, extra="forbid"):
    iban: str
    reference: str | None


def test_a_null_for_one_member_of_a_union_is_not_forced_on_another(read):
    cards = read(list[Card | Transfer], [{"iban": "CZ65"}, {"number": "4"}])
    assert cards == [Transfer(iban="CZ65", reference=None), Card(number="4", holder=None)]


@pytest.mark.parametrize("prepare", [lambda data: data, dict], ids=["changes", "copies"])
def test_a_validator_may_change_or_copy_its_input(read, prepare):
    class Renamed(Filters):
        new: int
        note: str | None

        @pydantic.model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            data = prepare(data)
            data["new"] = data.pop("old")
            return data

    assert dict(read(Renamed, {"old": 1, "tags": {"1": "a"}})) == {"tags": ["a"], "new": 1, "note": None}


def test_what_real_php_writes_fits(read):
    require("php")
    code = """echo json_encode(['orderId' => '7', 'filters' => [], 'lines' => array_filter([
        null,
        ['count' => '2', 'options' => [], 'sent' => new DateTime('2026-07-01 14:00 Europe/Prague')],
        ['count' => 1, 'options' => ['gift' => 'yes']],
    ])]);"""
    payload = json.loads(subprocess.check_output(["php", "-r", code]))
    lines = [Line(2, {}, NOON), Line(1, {"gift": "yes"}, None)]
    assert read(Order, payload) == Order(orderId=7, lines=lines, filters=Filters(), note=None)


@pytest.mark.parametrize("model", [Line(1, {}, NOON), Filters(tags=["a"])], ids=["dataclass", "pydantic"])
def test_what_hermes_emits_as_a_model_is_read_as_one(read, model):
    assert read(type(model), model) == model


def test_a_job_of_real_laravel_fits_with_its_objects(read, laravel, laravel_url, open_broker):
    @dataclasses.dataclass
    class Work:
        open: list[Line]
        left_out: str | None
        also_left_out: int = 3

    laravel.run("""Work::dispatch(array_filter([null, (object) [
        'count' => '2', 'options' => [], 'sent' => \\Carbon\\Carbon::parse('2026-07-01 14:00 Europe/Prague'),
    ]]));""")
    [claim] = open_broker(laravel_url).store.claim(["default"], 1, fresh=True)
    assert read(Work, kombu_hermes.decode(claim.body, "laravel").payload) == Work([Line(2, {}, NOON)], None)


@pytest.mark.parametrize("payload", [None, []])
def test_no_payload_is_a_model_of_defaults(read, payload):
    assert read(Filters, payload) == Filters()


class Login(pydantic.BaseModel):
    pin: int = 0
    by_address: dict[str, int] = {}
    at: datetime = NOON
    word: str = ""
    line: Line | None = None
    model_config = pydantic.ConfigDict(extra="forbid")

    @pydantic.field_validator("word")
    @classmethod
    def refuse(cls, value):
        raise ValueError(f"{value} is weak")


@pytest.mark.parametrize(
    ("payload", "named"),
    [
        ({"pin": "hunter2"}, "pin: Input should be a valid integer"),
        ({"by_address": {"hunter2": "x"}}, "by_address.*: "),
        ({"at": php_time("hunter2", 3, "../hunter2")}, "at: "),
        ({"at": php_time("2026-07-01 12:00:00.000000", 2, "IST")}, "at: "),
        ({"word": "hunter2"}, "word: value error"),
        ({"hunter2": 1}, "*: Extra inputs"),
        ({"line": {"options": {"a": "hunter2"}}}, "line.count: Field required"),
        (["hunter2"], "the payload: "),
    ],
)
def test_a_misfit_names_the_field_and_shows_no_value(read, payload, named):
    with pytest.raises(PayloadError) as caught:
        read(Login, payload)
    assert named in str(caught.value)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


@each_backend(only=["disk"])
def test_a_misfit_goes_to_failed_with_no_retry(project, url, open_broker):
    source = """
import pydantic
from celery_hermes import Hermes

class Login(pydantic.BaseModel):
    pin: int

@Hermes(app).handler("login", payload=Login, max_retries=5, retry_delay=0)
def login(message):
    note([message.payload.pin, message.retries])
    if not message.retries:
        raise OSError
"""
    project.write_app(source, url)
    broker = open_broker(url)
    with Emitter(url) as emitter:
        emitter.emit("login", {"pin": "hunter2"})
        emitter.emit("login", {"pin": "12"})
    worker = project.worker(pool="prefork")

    assert project.wait_for_notes(2) == [[12, 0], [12, 1]]
    project.wait_until(lambda: broker.store.counts("hermes").failed)
    [failed] = broker.browser.scan("hermes", State.FAILED)
    assert "pin" in failed.failure.reason
    assert broker.unpack(failed).message.retries == 0
    assert "hunter2" not in failed.failure.reason + failed.failure.traceback + worker.log


def test_emit_writes_a_model_as_php_reads_it(disk_url, open_broker):
    order = Order(orderId=7, lines=[Line(1, {}, NOON)], filters=Filters(), note=None)
    with Emitter(disk_url) as emitter:
        emitter.emit("order", order)
    [claim] = open_broker(disk_url).store.claim(["hermes"], 1)
    payload = kombu_hermes.decode(claim.body).payload
    assert (payload["orderId"], payload["lines"][0]["sent"]) == (7, "2026-07-01T12:00:00Z")
    assert Order.model_validate(payload) == order


@pytest.mark.parametrize("model", [Filters(), "Order", type("Plain", (), {})])
def test_what_is_no_model_is_refused(hermes, model):
    with pytest.raises(ConfigurationError, match="a pydantic model or a dataclass"):
        hermes.handler("job", payload=model)(print)


@pytest.mark.long
def test_a_type_checker_knows_the_payload(tmp_path):
    (tmp_path / "app.py").write_text("""
from dataclasses import dataclass
from celery_hermes import Hermes
from kombu_hermes import Message

@dataclass
class Order:
    id: int

def register(hermes: Hermes) -> None:
    @hermes.handler("order", payload=Order)
    def typed(message: Message[Order]) -> None:
        reveal_type(message.payload.id)

    @hermes.handler("order", payload=Order)
    def wrong(message: Message[str]) -> None: ...

    @hermes.handler("other")
    def untyped(message: Message) -> None: ...
""")
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--disallow-any-generics",
        tmp_path / "app.py",
    ]
    lines = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True
    ).stdout.splitlines()
    assert "Revealed type" in lines[0] and 'int"' in lines[0]
    assert "Message[str]" in lines[1]
    assert lines[-1].startswith("Found 1 error")


@pytest.mark.parametrize("as_text", [False, True])
def test_decode_reads_a_captured_body(as_text):
    body = '{"message":{"id":"a","type":"mail","payload":{"to":"é"},"created":"0.5 10","retries":2}}'
    assert kombu_hermes.decode(body if as_text else body.encode()) == kombu_hermes.Message(
        "mail", {"to": "é"}, "a", 10.5, retries=2
    )


def test_decode_names_what_is_wrong():
    with pytest.raises(SerializeError):
        kombu_hermes.decode("not JSON")
    with pytest.raises(ConfigurationError, match="hermes, laravel, rabbitrun"):
        kombu_hermes.decode("{}", format="sidekiq")
    job = {"uuid": "1", "displayName": "Export", "job": "Illuminate\\Queue\\CallQueuedHandler@call"}
    with pytest.raises(SerializeError, match="it is encrypted"):
        kombu_hermes.decode(
            json.dumps(job | {"data": {"commandName": "Export", "command": "eyJp"}}), "laravel"
        )


@pytest.mark.parametrize(("format", "type"), [("laravel", "App\\Jobs\\Export"), ("rabbitrun", "emails")])
def test_decode_reads_the_other_formats(format, type):
    line = (Path(__file__).parent / "wire" / f"{format}.jsonl").read_text().splitlines()[0]
    body = json.loads(line)["body"] if format == "laravel" else line
    assert kombu_hermes.decode(body, format).type == type
