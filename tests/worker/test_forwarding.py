"""PHP's messages do not wait for Python's pool."""

import time

import pytest

from celery_hermes.worker.forwarder import Forwarder
from kombu_hermes import Message
from kombu_hermes.stores.base import PAUSED
from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend
from tests.support.waiting import wait_until

FORWARD = 'forward_to={110: "php_high", 100: "php"}'
APP = """
@hermes.handler("export")
def export(message):
    note(message.id)
    gate("export")
"""
#: As when messages come between two of the forwarder's looks.
LATE_LOOK = """
from celery_hermes.worker.forwarder import Forwarder
look = Forwarder._open_targets
Forwarder._open_targets = lambda self: look(self) if os.path.getsize("notes.jsonl") else {}
"""


def fill(queues, queue, type, count):
    items = [queues.broker.pack(queue, Message(type, {"n": n})) for n in range(count)]
    queues.broker.store.put_many([(queue, item) for item in items], lambda position: None)
    return items


@each_backend("browser", "handlers")
def test_a_php_message_passes_a_busy_pool_and_its_backlog(project, write_app, queues):
    write_app(APP, FORWARD, worker_prefetch_multiplier=1)
    fill(queues, "high", "export", 300)
    project.worker(pool="threads")
    project.wait_for_notes(2)

    urgent, usual = fill(queues, "high", "password.reset", 1), fill(queues, "normal", "invoice", 3)

    project.wait_until(lambda: (queues.counts_of("php_high")[0], queues.counts_of("php")[0]) == (1, 3))
    assert queues.take("php_high") == [urgent[0].body]
    assert sorted(queues.take("php")) == sorted(each.body for each in usual)
    assert queues.counts_of("high") == (298, 0, 2, 0)  # It holds no more than its prefetch.
    assert len(project.notes()) == 2


@each_backend(only=["disk", "redis"])
def test_a_delay_and_a_pause_hold_for_forwarded_messages(project, write_app, queues):
    write_app(APP, FORWARD)
    queues.emit("export")
    queues.broker.store.records.set(PAUSED, "high", "")
    queues.emit("password.reset", priority=110)
    project.worker()  # A solo worker, whose only thread is now busy.
    project.wait_for_notes(1)

    due = time.time() + 1.5
    queues.emit("invoice", eta=due)
    project.wait_until(lambda: queues.counts_of("php")[0] == 1)
    assert time.time() >= due
    assert queues.counts_of("high")[0] == 1

    queues.broker.store.records.delete(PAUSED, "high")
    project.wait_until(lambda: queues.counts_of("php_high")[0] == 1)


@pytest.mark.long
@each_backend(only=["disk", "redis"])
def test_two_workers_forward_each_message_once(project, write_app, queues):
    write_app(APP, FORWARD)
    project.worker(), project.worker()

    sent = fill(queues, "normal", "invoice", 3000)

    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, 0), timeout=90)
    assert sorted(each.body for each in queues.stored("php", State.READY)) == sorted(
        each.body for each in sent
    )


@each_backend(only=["redis"])
def test_a_solo_worker_holds_no_php_message_behind_the_task_that_it_runs(project, write_app, queues):
    write_app(APP + LATE_LOOK, FORWARD)
    queues.emit("export", priority=110)
    queues.emit("password.reset")
    project.worker()
    project.wait_until(lambda: project.notes() and queues.counts_of("php")[0] == 1, timeout=15)


@each_backend(only=["disk"])
def test_a_message_that_cannot_be_forwarded_is_not_left_in_flight(queues, directory):
    queues.emit("invoice")
    (directory / "php").write_text("This file is where PHP's queue should be.")
    looks, forwarded = [], []

    def targets():
        looks.append(None)
        return {"normal": "php"}

    forwarder = Forwarder(queues.broker, {}, targets, lambda envelope, queue: forwarded.append(queue))
    try:
        wait_until(lambda: len(looks) > 3)
        assert not forwarded
        (directory / "php").unlink()
        wait_until(lambda: forwarded, 10)
    finally:
        forwarder.close()
    assert (queues.counts_of(), queues.counts_of("php")[0]) == ((0, 0, 0, 0), 1)
