"""What the worker does with messages that it cannot run, and with the queues that it is given."""

import json

import pytest
from celery.exceptions import NotRegistered
from kombu import Connection

from kombu_hermes import Message
from kombu_hermes.stores.values import Item, State
from tests.store_fixtures import each_backend

pytestmark = each_backend(only=["disk"])

APP = """
@hermes.handler("whole")
def whole(message):
    note(json.dumps(message.payload))

@app.task(name="plain")
def plain(*args, **kwargs):
    note([args, kwargs])
"""


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.smoke
def test_payloads_become_arguments(project, write_app, queues):
    write_app(APP)
    typed = {"__type__": "decimal", "__value__": "1"}
    for payload in (None, [], [1, typed], {"a b": typed, "args": 1}):
        queues.emit("plain", payload)
    queues.emit("whole", nested(500))
    project.worker(pool="prefork", concurrency=1)

    assert project.wait_for_notes(5) == [
        [[], {}],
        [[], {}],
        [[1, typed], {}],
        [[], {"a b": typed, "args": 1}],
        json.dumps(nested(500)),
    ]


@pytest.mark.smoke
def test_what_cannot_run_goes_to_failed_and_its_body_is_never_logged(project, write_app, queues, url):
    write_app(APP, result_backend=url)
    client, secret = project.client(), {"password": "hunter2"}
    queues.emit("unknown", secret)
    queues.emit("plain", {"self": 1, **secret})
    queues.emit("plain", {"deep": nested(300), **secret})
    queues.broker.store.put("normal", Item(b'{"password": "hunter2"', 1.0))
    unknown = client.send_task("unknown", kwargs=secret)
    client.send_task("plain", kwargs=secret, serializer="pickle")
    with Connection(url) as connection:
        producer = connection.Producer(routing_key="celery")
        producer.publish(secret)
        producer.publish([secret], headers={"task": "plain", "id": "two-short"})
        producer.publish([[], secret, {}], headers={"task": "plain", "id": "x", "expires": "never"})
        producer.publish(b"hunter2", content_type="application/json5", content_encoding="binary")
    bodies = {each.body for queue in ("normal", "celery") for each in queues.stored(queue, State.READY)}
    queues.send(Message("plain", ["still working"]))
    worker = project.worker(pool="prefork")

    project.wait_until(
        lambda: (queues.counts_of(), queues.counts_of("celery")) == ((0, 0, 0, 4), (0, 0, 0, 6))
    )

    failed = queues.failed() + queues.failed("celery")
    assert {each.body for each in failed} == bodies
    reasons = "\n".join(each.failure.reason for each in failed)
    for cause in ("type 'unknown'", '"self"', "200 deep", "not JSON", "accept_content", "not a task"):
        assert cause in reasons
    assert project.wait_for_notes(1) == [[["still working"], {}]]
    assert "hunter2" not in worker.log + reasons
    with pytest.raises(NotRegistered):
        unknown.get(30)


def test_unsigned_php_messages_do_not_get_past_accept_content(project, write_app, queues):
    write_app(APP, accept_content=["msgpack"])
    queues.emit("whole")
    project.worker()

    assert "accept_content" in project.wait_until(queues.failed)[0].failure.reason
    assert project.notes() == []


@pytest.mark.smoke
@pytest.mark.parametrize("choice", [("-Q", "high"), ("-X", "normal")], ids=["Q", "X"])
def test_the_usual_flags_choose_among_shared_queues(project, write_app, queues, choice):
    write_app(APP, 'forward_to="php"')
    queues.emit("plain", ["normal"])
    queues.emit("plain", ["high"], priority=110)
    worker = project.worker(*choice)

    assert project.wait_for_notes(1) == [[["high"], {}]]
    assert worker.stop() == 0
    assert queues.counts_of() == (1, 0, 0, 0)
    assert "queue high, priority 110; other types go to php" in worker.log
    assert "handles whole" in worker.log
    assert "queue normal" not in worker.log


@pytest.mark.parametrize(
    ("arguments", "source", "complaint"),
    [
        ('forward_to="high"', "", "'high', which this worker consumes"),
        ('forward_to={5: "php"}', "", "priority 5"),
        ('forward_to="hermes:php"', "", "forward_to: PHP cannot use the queue name"),
        ("", 'hermes.handler("plain")(print)', "both a handler and a plain task"),
        ("", 'app.conf.broker_url = "memory://"', "needs a broker URL such as"),
        ("", 'app.conf.broker_transport_options = {"fsync": "perhaps"}', "'fsync'"),
    ],
    ids=["loop", "priority", "name", "twice", "broker", "option"],
)
def test_a_mistake_stops_the_worker_with_one_line(project, write_app, arguments, source, complaint):
    write_app(APP + source, arguments)
    worker = project.worker(wait=False)

    assert worker.wait() == 1
    assert complaint in worker.log.splitlines()[-1]
    assert "Traceback" not in worker.log


def test_a_handlers_payload_is_parsed_once_and_never_written_out(project, write_app, queues):
    spies = """
from kombu_hermes.formats import json_text

def spy(owner, name, step):
    original = getattr(owner, name)

    def call(*args, **kwargs):
        if "needle" in repr(args):
            note(step)
        return original(*args, **kwargs)

    setattr(owner, name, call)

spy(json_text, "_decode_quickly", "parsed")
spy(json.JSONDecoder, "raw_decode", "parsed")
spy(json.JSONEncoder, "iterencode", "written")
hermes.handler("job")(lambda message: note("ran"))
"""
    write_app(spies)
    queues.emit("job", ["needle"])
    project.worker(pool="prefork")

    project.wait_until(lambda: "ran" in project.notes())
    assert project.notes() == ["parsed", "ran"]
