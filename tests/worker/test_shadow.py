"""A shadow handler runs a copy, while PHP gets the message."""

import json

import pytest
from celery import Celery

from celery_hermes import Hermes
from celery_hermes.shadow import SHADOW_QUEUE, WITHHELD_QUEUE
from kombu_hermes import ConfigurationError, Message
from tests.store_fixtures import each_backend

FORWARD = 'forward_to={110: "php_high", 100: "php"}'
SENDS = """
from celery import chain
from celery_hermes import delay_many
from kombu_hermes import BufferedEmitter, Emitter

@hermes.on_error
def alert(message, error):
    note("alert")

@app.task(name="mail")
def mail(*args):
    note("mail")

@hermes.handler("order", shadow=True, max_retries=5, retry_delay=0)
def order(message):
    hermes.emit("order.done", message.payload)
    with Emitter(app.conf.broker_url, **app.conf.broker_transport_options) as emitter:
        emitter.emit("by.emitter")
        with BufferedEmitter(emitter) as buffer:
            buffer.emit("by.buffer")
    mail.delay(1)
    chain(mail.s(2), mail.s()).delay()
    delay_many(mail, [(3,)])
    note([message.id, message.payload])
    raise KeyError("k")
"""
QUIET = """
@hermes.handler("order", shadow=True)
def order(message):
    note(message.id)
    gate("order")

@hermes.handler("real")
def real(message):
    note("real")
"""


def counts(project):
    return {
        row["type"]: row
        for row in json.loads(project.celery("-A", "app", "hermes", "stats", "--json").stdout)
    }


@each_backend("handlers")
def test_php_gets_the_message_and_the_copy_sends_nothing(project, write_app, queues, backend):
    write_app(SENDS, FORWARD)
    message = Message("order", {"total": 1.10})
    item = queues.broker.pack("high", message)
    queues.broker.store.put("high", item)
    queues.broker.store.declare(WITHHELD_QUEUE)
    worker = project.worker(pool="prefork")

    project.wait_until(lambda: project.notes() and queues.counts_of(SHADOW_QUEUE)[3] == 1)

    assert worker.stop() == 0
    assert project.notes() == [[message.id, {"total": 1.1}]]
    assert queues.take("php_high") == [item.body]
    assert [queues.counts_of(each) for each in ("high", "normal", "celery")] == [(0, 0, 0, 0)] * 3
    assert queues.counts_of(WITHHELD_QUEUE) == (0, 0, 0, 6)
    if backend.has("browser"):
        withheld = [queues.broker.unpack(each).message for each in queues.failed(WITHHELD_QUEUE)]
        assert sorted(each.type for each in withheld) == [
            "by.buffer",
            "by.emitter",
            *["mail"] * 3,
            "order.done",
        ]
        assert "KeyError" in queues.failed(SHADOW_QUEUE)[0].failure.reason
    if backend.has("records"):
        row = counts(project)["order"]
        assert (row["forwarded"], row["shadow_failed"], row["failed"], row["retried"]) == (1, 1, 0, 0)


@each_backend(only=["disk"])
def test_copies_that_python_cannot_keep_up_with_are_dropped_and_counted(project, write_app, queues):
    write_app(QUIET + "import celery_hermes.worker.shadows as s\ns.MOST_WAITING = 5", FORWARD)
    worker = project.worker(pool="threads")
    for _ in range(40):
        queues.emit("order")
    project.wait_until(lambda: queues.counts_of("php")[0] == 40 and project.notes())

    queues.emit("real")  # The copies hold only half of the pool.
    project.wait_until(lambda: "real" in project.notes())

    worker.wait_for_log("shadow copies have been dropped")
    project.open_gate("order")
    project.wait_until(lambda: queues.counts_of(SHADOW_QUEUE) == (0, 0, 0, 0))
    worker.stop()
    row = counts(project)["order"]
    assert row["shadow_done"] == len(project.notes()) - 1 < 20
    unrun = queues.counts_of(SHADOW_QUEUE)[0]  # These were stored as the worker stopped.
    assert row["shadow_done"] + row["shadow_dropped"] + unrun == row["forwarded"] == 40


@each_backend(only=["disk"])
def test_a_copy_that_kills_its_process_is_not_tried_again(project, write_app, queues):
    write_app(
        """
        @hermes.handler("order", shadow=True)
        def order(message):
            note(message.id)
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        FORWARD,
    )
    sent = queues.emit("order")
    project.worker(pool="prefork")

    project.wait_until(lambda: queues.counts_of(SHADOW_QUEUE) == (0, 0, 0, 1))

    assert project.notes() == [sent.id]
    assert queues.counts_of("php")[0] == 1


@each_backend(only=["disk"])
def test_a_copy_left_over_never_reaches_the_real_handler(project, write_app, queues):
    write_app(QUIET, FORWARD)
    queues.broker.store.put(SHADOW_QUEUE, queues.broker.pack(SHADOW_QUEUE, Message("real")))
    project.worker()

    project.wait_until(lambda: queues.counts_of(SHADOW_QUEUE) == (0, 0, 0, 0))

    assert project.notes() == []
    assert queues.counts_of("php")[0] == 0


@each_backend(only=["disk"])
def test_a_shadow_needs_forward_to(project, write_app):
    write_app(QUIET)
    worker = project.worker(wait=False)
    worker.wait_for_log("'order' is a shadow, so PHP needs it: set forward_to")
    assert worker.wait() != 0


def test_the_handlers_of_a_type_are_all_shadows_or_none():
    hermes = Hermes(Celery(set_as_current=False))
    hermes.handler("order", shadow=True)(print)
    assert (hermes.shadows("order"), hermes.handles("order")) == (True, False)
    with pytest.raises(ConfigurationError, match="all of its handlers are shadows or none"):
        hermes.handler("order")(repr)


@each_backend(only=["laravel"])
def test_on_laravel_a_copy_has_the_context_and_is_never_forwarded(project, write_app, queues):
    write_app('hermes.handler("order", shadow=True)(lambda message: note(dict(message.context)))', FORWARD)
    queues.send(Message("order", context={"tenant": "acme"}))
    project.worker("-Q", f"normal,{SHADOW_QUEUE}")
    assert project.wait_for_notes(1) == [{"tenant": "acme"}]
    for _ in range(20):
        queues.broker.store.put(SHADOW_QUEUE, queues.broker.pack(SHADOW_QUEUE, Message("order")))
    project.wait_for_notes(21)
    assert queues.counts_of("php")[0] == 1
