"""One app, with only its URL changed."""

import pytest

from kombu_hermes import Message
from tests.store_fixtures import each_backend

APP = """
def seen(name, message):
    priority = app.current_task.request.delivery_info["priority"]
    note([name, message.id, message.retries, priority, message.created, message.payload])

@hermes.handler("order")
def first(message):
    seen("first", message)
    message.payload["n"] = "changed"

@hermes.handler("order", max_retries=5, retry_delay=0.2)
def flaky(message):
    seen("flaky", message)
    message.payload["n"] = "changed"
    if message.retries < 2:
        raise ConnectionError("not yet")

@hermes.handler("order")
def last(message):
    seen("last", message)

@hermes.handler("doomed", max_retries=1, retry_delay=0)
def doomed(message):
    note(["doomed", message.retries])
    raise ValueError("no good")

@hermes.handler("echo")
def echo(message):
    hermes.emit("for.php", message.payload, priority=110)

@app.task(name="send-email")
def send_email(to, subject=""):
    note(["email", to, subject])
"""


@pytest.mark.smoke
@each_backend("handlers")
def test_handlers_retries_failures_and_forwarding(project, write_app, queues, backend):
    write_app(APP, 'forward_to={110: "php_high", 100: "php"}')
    payload = {"n": 1, "self": {"__type__": "decimal", "__value__": "1"}, "not an identifier": ["é"]}
    order = queues.send(Message("order", payload), 110)
    queues.emit("doomed", {"password": "hunter2"})
    queues.emit("send-email", {"to": "a@example.com"})
    queues.emit("echo", {"n": 2})
    unhandled = queues.broker.pack("normal", Message("stays.in.php", {"n": 1.10}))
    queues.broker.store.put("normal", unhandled)
    worker = project.worker(pool="prefork")

    notes = project.wait_for_notes(8)

    runs = [note for note in notes if note[1] == order.id]
    assert [(name, retries) for name, _, retries, *_ in runs if name == "flaky" or retries] == [
        ("flaky", 0),
        ("flaky", 1),
        ("flaky", 2),
    ]
    assert [name for name, _, retries, *_ in runs if not retries] == ["first", "flaky", "last"]
    assert all(note[3:] == [110, order.created, payload] for note in runs)
    assert [note for note in notes if note[0] == "doomed"] == [["doomed", 0], ["doomed", 1]]
    assert ["email", "a@example.com", ""] in notes

    project.wait_until(lambda: queues.counts_of()[3] == 1)
    if backend.has("browser"):
        [failed] = queues.failed()
        assert failed.failure.reason == "ValueError: no good"
        assert 'raise ValueError("no good")' in failed.failure.traceback
    assert project.wait_until(lambda: queues.take("php")) == [unhandled.body]
    [reply] = project.wait_until(lambda: queues.take("php_high"))
    assert b'"for.php"' in reply
    assert worker.stop() == 0
    assert len(project.notes()) == 8
    assert "hunter2" not in worker.log
    project.wait_until(lambda: (queues.counts_of(), queues.counts_of("high")) == ((0, 0, 0, 1), (0, 0, 0, 0)))


@each_backend("handlers")
def test_a_worker_takes_max_items_and_leaves_the_rest(project, write_app, queues):
    write_app('hermes.handler("job")(lambda message: note(message.id))', "max_items=3")
    sent = [queues.emit("job").id for _ in range(7)]

    worker = project.worker(pool="prefork", wait=False)
    assert worker.wait(60) == 0, worker.log

    assert len(set(project.notes())) == len(project.notes()) == 3
    rest = []
    project.wait_until(lambda: rest.extend(queues.take("normal")) or len(rest) == 4)
    assert all(id in project.notes() or any(id.encode() in body for body in rest) for id in sent)


@each_backend("handlers", only=["disk", "amqp"])
def test_a_check_pauses_the_worker_without_a_requeue_loop(project, write_app, queues):
    write_app(
        """
        @hermes.pause_when
        def closed():
            note("asked")
            return not os.path.exists("open.gate")

        @hermes.handler("job")
        def job(message):
            note("ran")
        """
    )
    queues.emit("job")
    worker = project.worker()
    assert set(project.wait_for_notes(3)) == {"asked"}
    assert queues.counts_of() == (1, 0, 0, 0)

    project.open_gate("open")

    project.wait_until(lambda: "ran" in project.notes())
    assert "The worker resumes" in worker.log
