"""PHP's messages do not wait for Python's pool."""

import time

import pytest

from kombu_hermes import Message
from kombu_hermes.stores.base import PAUSED
from tests.store_fixtures import each_backend

FORWARD = 'forward_to={110: "php_high", 100: "php"}'
APP = """
@hermes.handler("export")
def export(message):
    note(message.id)
    gate("export")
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

    project.wait_until(lambda: (queues.tally("php_high")[0], queues.tally("php")[0]) == (1, 3))
    assert queues.take("php_high") == [urgent[0].body]
    assert sorted(queues.take("php")) == sorted(each.body for each in usual)
    assert queues.tally("high") == (298, 0, 2, 0)  # It holds no more than its prefetch.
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
    project.wait_until(lambda: queues.tally("php")[0] == 1)
    assert time.time() >= due
    assert queues.tally("high")[0] == 1

    queues.broker.store.records.delete(PAUSED, "high")
    project.wait_until(lambda: queues.tally("php_high")[0] == 1)


@pytest.mark.long
@each_backend(only=["disk", "redis"])
def test_two_workers_forward_each_message_once(project, write_app, queues):
    write_app(APP, FORWARD)
    project.worker(), project.worker()

    sent = fill(queues, "normal", "invoice", 3000)

    project.wait_until(lambda: queues.tally() == (0, 0, 0, 0), timeout=90)
    assert sorted(each.id for each in queues.waiting("php")) == sorted(each.id for each in sent)
