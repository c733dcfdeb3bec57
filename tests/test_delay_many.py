"""``delay_many``, beside a loop of ``apply_async``."""

import datetime
import enum
import re
import sqlite3
import threading
import uuid
from pathlib import Path

import pytest
from celery import Celery, Task, signals
from celery.exceptions import SoftTimeLimitExceeded
from celery.utils.saferepr import saferepr
from hypothesis import given
from hypothesis import strategies as st
from kombu import Exchange, Queue
from kombu.exceptions import EncodeError, OperationalError

from celery_hermes import Hermes, LimitedTask, Unique, delay_many, shadow
from celery_hermes.brokers import brokers_of
from celery_hermes.bulk import copies, sending
from celery_hermes.bulk.ways import Way, way_for
from celery_hermes.shadow import WITHHELD_QUEUE, withholding
from kombu_hermes import Message, SerializeError, StoreError
from kombu_hermes.stores.filesystem.store import FilesystemStore
from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend
from tests.store_fixtures.redis import RedisServer
from tests.support.project import close_pools
from tests.support.waiting import wait_until
from tests.transport.helpers import take_all

CALLS = [
    (1, 2),
    {"x": "it's", "y": [{"a": [[1.5]]}]},
    ("é" * 2000, None),
    (datetime.date(2020, 1, 2), 0),
    (3, 4),
]
PAST = datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)


@pytest.fixture(autouse=True)
def rounds_end_by_count(monkeypatch):
    monkeypatch.setattr(sending, "ROUND_SECONDS", 60)


@pytest.fixture
def make_add(tmp_path):
    apps = []

    def make(url=f"hermes://{tmp_path}", task_options=None, **conf):
        apps.append(app := Celery(broker=url, set_as_current=False))
        app.conf.update(conf)

        def add(x, y):
            return x + y

        return app.task(name="add", shared=False, **task_options or {})(add)

    yield make
    for app in apps:
        close_pools(app)
        app.close()


@pytest.fixture
def receive():
    connected = []

    def connect(signal, receiver):
        connected.append((signal, signal.connect(receiver, weak=False)))

    yield connect
    for signal, receiver in connected:
        signal.disconnect(receiver)


def taken(task, queue="celery"):
    with task.app.connection_for_write() as connection:
        return take_all(connection, queue)


def firsts(task, queue="celery"):
    return [message.payload[0][0] for message in taken(task, queue)]


def described(message):
    properties = dict(sorted(message.properties.items()))
    parts = (message.body, message.content_type, sorted(message.headers.items()), properties)
    return repr(parts).replace(message.headers["id"], "ID")


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("queue", "options", "conf"),
    [
        ("celery", {}, {}),
        ("hermes", {"queue": "hermes"}, {}),
        ("sums", {}, {"task_routes": {"ad*": {"queue": "sums", "priority": 3}}}),
        ("celery", {"priority": 7, "expires": PAST, "time_limit": 5, "headers": {"tenant": "a"}}, {}),
        ("celery", {"argsrepr": "hidden", "headers": {"kwargsrepr": "hidden"}, "root_id": "root"}, {}),
        ("celery", {"link": {"task": "next"}, "shadow": "sum", "ignore_result": True}, {}),
        ("celery", {"serializer": "pickle"}, {"task_compression": "zlib"}),
        ("celery", {}, {"result_backend": "rpc://"}),
        (
            "t",
            {"queue": "t", "routing_key": "a.b"},
            {"task_queues": [Queue("t", Exchange("e", "topic"), "a.*")]},
        ),
    ],
)
def test_its_messages_are_those_of_a_loop(make_add, queue, options, conf):
    add = make_add(**conf)
    assert way_for(add, options) is Way.COPIED
    for call in CALLS:
        add.apply_async(*((call, {}) if isinstance(call, tuple) else ((), call)), **options)
    expected = taken(add, queue)
    ids = delay_many(add, CALLS, **options)
    found = taken(add, queue)
    assert [each.headers["id"] for each in found] == ids and len(set(ids)) == len(CALLS)
    assert all(uuid.UUID(id).version == 4 and str(uuid.UUID(id)) == id for id in ids)
    assert [each.payload for each in found] == [each.payload for each in expected]
    if "serializer" not in options:  # Pickle's bytes depend on which objects are the same.
        assert list(map(described, found)) == list(map(described, expected))


TEXT = st.text("'\"\\a \né\x7f")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
VALUES = SCALARS | st.just(enum.IntEnum("Kind", "one").one) | st.just([[[[1]]]])


@given(
    st.lists(VALUES, max_size=3).map(tuple) | st.dictionaries(TEXT, VALUES, max_size=3),
    st.sampled_from([8, 20, 1024]),
)
def test_arguments_are_shown_as_celery_shows_them(arguments, limit):
    assert copies._repr(arguments, limit, 3) == saferepr(arguments, limit)


@each_backend()
def test_every_transport_gets_every_call(make_add, url):
    add, found = make_add(url), []
    ids = delay_many(add, ((number, 0) for number in range(12)), queue="work")
    wait_until(lambda: found.extend(taken(add, "work")) or len(found) >= 12)
    assert {each.headers["id"]: each.payload[0][0] for each in found} == {id: at for at, id in enumerate(ids)}


def test_it_stores_as_it_reads(make_add, monkeypatch):
    monkeypatch.setattr(sending, "ROUND_CALLS", 3)
    add, seen = make_add(), []

    def calls():
        for number in range(8):
            seen.append(firsts(add))
            yield number, 0

    assert len(delay_many(add, calls())) == 8
    assert (seen, firsts(add)) == ([[], [0], [], [], [1, 2, 3], [], [], [4, 5, 6]], [7])


def test_a_late_call_gets_a_countdown_of_its_own(make_add, monkeypatch, open_broker):
    monkeypatch.setattr(sending, "ROUND_SECONDS", -1)
    add = make_add()
    delay_many(add, [(0, 0), (1, 0), (2, 0)], expires=60)
    assert len({each.headers["expires"] for each in taken(add)}) == 3
    monkeypatch.setattr(sending, "ROUND_SECONDS", 60)
    delay_many(add, [(0, 0), (1, 0), (2, 0)], countdown=60)
    assert open_broker(add.app.conf.broker_url).store.counts("celery").delayed == 3


def test_a_call_may_be_changed_once_it_has_been_read(make_add):
    add, shared = make_add(), []
    delay_many(add, ((shared.append(number) or shared, 0) for number in range(3)))
    assert firsts(add) == [[0], [0, 1], [0, 1, 2]]


def test_a_router_sees_each_call(make_add):
    add = make_add(task_routes=[lambda name, args, *_, **__: {"queue": "odd" if args[0] % 2 else "even"}])
    delay_many(add, [(number, 0) for number in range(5)])
    assert (firsts(add, "even"), firsts(add, "odd")) == ([0, 2, 4], [1, 3])


@pytest.mark.smoke
def test_the_publish_signals_see_and_change_each_call(make_add, receive):
    add, after = make_add(task_send_sent_event=True), []
    receive(signals.before_task_publish, lambda body, headers, **_: headers.setdefault("seen", body[0][0]))
    receive(signals.after_task_publish, lambda headers, **_: after.append(headers["id"]))
    with add.app.connection_for_write() as connection:
        events = Queue("events", Exchange("celeryev", "topic"), "#")(connection.default_channel)
        events.declare()
        assert delay_many(add, [(number, 0) for number in range(3)]) == after
        assert [each.payload["uuid"] for each in take_all(connection, "events")] == after
    assert [each.headers["seen"] for each in taken(add)] == [0, 1, 2]


def test_a_duplicate_of_a_unique_task_gets_the_first_ones_id(make_add):
    add = make_add(task_options={"base": LimitedTask, "limits": [Unique(key="{x}")]})
    ids = delay_many(add, [(1, 0), (2, 0), (2, 5), (1, 5)])
    assert (ids[2:], firsts(add)) == ([ids[1], ids[0]], [1, 2])


def test_a_shadow_handler_sends_none_of_the_calls(make_add, monkeypatch):
    monkeypatch.setattr(Celery, "send_task", Celery.send_task)  # Withholding wraps it for good.
    monkeypatch.setattr(shadow, "_withhold_tasks_of_all_apps", shadow._withhold_tasks_of_all_apps.__wrapped__)
    add = make_add()
    brokers = brokers_of(add.app)
    with withholding(brokers, Message("handled")):
        assert way_for(add, {}) is Way.SINGLY
        ids = delay_many(add, [(number, 0) for number in range(3)])
    broker = brokers.live()
    withheld = [broker.unpack(each).message for each in broker.browser.scan(WITHHELD_QUEUE, State.FAILED)]
    assert {each.id: each.payload for each in withheld} == {id: [at, 0] for at, id in enumerate(ids)}
    assert taken(add) == []


def test_the_ledger_gets_a_row_for_each_call(make_add, tmp_path):
    add = make_add()
    Hermes(add.app, ledger=f"sqlite:///{tmp_path}/ledger.db")
    delay_many(add, [(number, 0) for number in range(3)])
    ledger = sqlite3.connect(tmp_path / "ledger.db")
    assert (ledger.execute("SELECT COUNT(*) FROM jobs").fetchone(), firsts(add)) == ((3,), [0, 1, 2])
    ledger.close()


def test_a_task_class_sees_each_call_stored(make_add):
    seen = []

    class Watching(Task):
        def apply_async(self, *args, **options):
            result = super().apply_async(*args, **options)
            seen.extend(firsts(self))
            return result

    delay_many(make_add(task_options={"base": Watching}), [(number, 0) for number in range(3)])
    assert seen == [0, 1, 2]


def test_a_task_class_may_put_its_calls_off(make_add):
    """This is the usual way to wait for a transaction's commit."""
    later = []

    class OnCommit(Task):
        def delay(self, *args, **kwargs):
            later.append(args)

    add = make_add(task_options={"base": OnCommit})
    assert delay_many(add, [(0, 0), (1, 0), (2, 0)]) == [None] * 3
    assert (later, taken(add)) == ([(0, 0), (1, 0), (2, 0)], [])


def test_it_works_eagerly_and_on_another_broker(make_add, receive):
    add, results = make_add("memory://"), []
    delay_many(add, [(1, 2), (3, 4)], queue="delay-many")
    assert firsts(add, "delay-many") == [1, 3]
    receive(signals.task_success, lambda result, **_: results.append(result))
    assert len(delay_many(make_add(task_always_eager=True), [(1, 2), (3, 4)])) == 2
    assert results == [3, 7]


@pytest.mark.parametrize(
    ("bad", "error", "text"),
    [
        ((1,), TypeError, "missing 1 required"),
        ("12", TypeError, "not str"),
        ((object(), 0), EncodeError, "JSON"),
    ],
)
def test_the_calls_before_a_bad_one_are_stored(make_add, bad, error, text):
    add = make_add()
    with pytest.raises(error, match=text) as caught:
        delay_many(add, [(0, 0), (1, 0), (2, 0), bad, (4, 0)])
    assert caught.value.stored == {each.payload[0][0]: each.headers["id"] for each in taken(add)}
    assert list(caught.value.stored) == [0, 1, 2]


def test_a_refused_batch_says_what_was_stored(make_add, redis_url, redis_client):
    routes = [lambda name, args, *_, **__: {"queue": "hermes" if args[0] == 2 else "celery"}]
    add = make_add(redis_url, task_routes=routes)
    add.delay(2, 0)
    redis_client.set("hermes", "a key of another type")
    with pytest.raises(StoreError) as caught:
        delay_many(add, [(number, 0) for number in range(4)])
    assert caught.value.stored == {each.payload[0][0]: each.headers["id"] for each in taken(add)}
    assert {0, 1} <= caught.value.stored.keys()


def test_a_call_that_is_too_large_ends_it_as_it_would_a_loop(make_add):
    add = make_add(broker_transport_options={"max_message_bytes": 5000})
    with pytest.raises(SerializeError, match="max_message_bytes") as caught:
        delay_many(add, [(0, 0), (1, 0), (2, "x" * 5000), (3, 0)])
    assert list(caught.value.stored) == firsts(add) == [0, 1]


@pytest.mark.smoke
@pytest.mark.parametrize("retry", [True, False])
def test_an_outage_meets_the_retry_policy(make_add, tmp_path, retry):
    with RedisServer(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always") as server:
        add = make_add(server.url(), task_publish_retry_policy={"max_retries": None, "interval_max": 0.05})
        restart = threading.Timer(0.3, server.start)

        def calls():
            yield from [(0, 0), (1, 0), (2, 0)]
            server.kill()
            restart.start()

        try:
            stored, is_raised = dict(enumerate(delay_many(add, calls(), retry=retry))), False
        except OperationalError as error:
            stored, is_raised = error.stored, True
        restart.join()
        assert stored == {each.payload[0][0]: each.headers["id"] for each in taken(add)}
        assert (len(stored), is_raised) == ((3, False) if retry else (1, True))


def test_a_time_limit_that_strikes_in_a_batch_is_raised_as_it_is(make_add, monkeypatch):
    def put_many(store, entries, on_stored):
        store.put(*entries[0])
        on_stored(0)
        raise SoftTimeLimitExceeded

    monkeypatch.setattr(FilesystemStore, "put_many", put_many)
    add = make_add()
    monkeypatch.setattr(Celery, "current_worker_task", add)
    add.push_request(id="parent")
    with pytest.raises(SoftTimeLimitExceeded) as caught:
        delay_many(add, [(number, 0) for number in range(4)])
    assert list(caught.value.stored) == firsts(add) == [0, 1]
    assert [each.id for each in add.request.children] == list(caught.value.stored.values())


@pytest.mark.parametrize("conf", [{}, {"task_protocol": 1}], ids=["copied", "built"])
def test_the_input_may_send_although_the_pool_has_one_connection(make_add, conf):
    add = make_add(broker_pool_limit=1, **conf)

    def calls():
        for number in range(4):
            add.apply_async((number, 0), queue="other")
            yield number, 0

    thread = threading.Thread(target=delay_many, args=(add, calls()), daemon=True)
    thread.start()
    thread.join(10)
    assert (len(taken(add)), len(taken(add, "other"))) == (4, 4)


def test_large_calls_are_not_all_held_at_once(make_add, monkeypatch):
    monkeypatch.setattr(sending, "ROUND_BYTES", 1500)
    add, seen = make_add(), []
    delay_many(add, (seen.extend(firsts(add)) or (number, "x" * 1000) for number in range(5)))
    assert seen == [0, 1, 2, 3]


def test_what_cannot_be_shared_is_refused(make_add):
    add = make_add()
    with pytest.raises(TypeError, match="cannot take task_id"):
        delay_many(add, [(1, 2)], task_id="one")
    with pytest.raises(TypeError, match="needs a task, not Signature"):
        delay_many(add.s(1), [(2,)])
    with pytest.raises(TypeError, match="not Signature"):
        delay_many(add, [add.s(1, 2)])
    assert (delay_many(add, []), taken(add)) == ([], [])


def test_the_manuals_example_runs_in_a_task_that_becomes_the_parent(project, tmp_path):
    page = Path(__file__).parent.parent.joinpath("docs/bulk.rst").read_text("utf-8")
    source = f"""
        from celery_hermes import delay_many
        from celery_hermes.bulk.ways import way_for

        @app.task(bind=True)
        def add(self, x, y):
            note([self.request.parent_id, self.request.root_id])
            return x + y

        @app.task(name="fan_out")
        def fan_out():
            {re.search(r"ids = delay_many.*", page)[0]}
            return ids, way_for(add, {{}}).name
    """
    project.write_app(source, url := f"hermes://{tmp_path}/queues", result_backend=url)
    project.worker()
    client = project.client()
    parent = client.send_task("fan_out")
    ids, way = parent.get(timeout=30)
    assert [client.AsyncResult(id).get(timeout=30) for id in ids] == [3, 7, 11]
    assert ([each.id for each in parent.children], way) == (ids, "COPIED")
    assert project.notes() == [[parent.id, parent.id]] * 3
