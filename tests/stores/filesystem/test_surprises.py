"""A directory that is swapped for a copy, a clock that steps, and a mount that sends no events."""

import shutil
import time

import pytest

from kombu_hermes.stores.filesystem import owners, watcher
from kombu_hermes.stores.filesystem.notifiers import new_notifier
from kombu_hermes.stores.values import State
from tests.stores.filesystem.helpers import body_of, consume, in_child, numbers, put, take
from tests.support.clock import Clock
from tests.support.waiting import wait_until


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def copy(directory, tmp_path):
    """Call this to make the copy, and what it returns to put that in the directory's place."""

    def make():
        shutil.copytree(directory, tmp_path / "copy")
        return lambda: (directory.rename(tmp_path / "old"), (tmp_path / "copy").rename(directory))

    return make


def in_flight_after_maintenance(broker):
    broker.store.maintain(["normal"])
    return broker.store.counts("normal").in_flight


def test_a_consumer_follows_a_swap_within_the_polling_interval(broker, connect, copy):
    broker.store.watch("normal")
    assert broker.store.claim(["normal"], 1) == []
    copy()()
    put(connect(), "normal", 1)
    assert broker.store.idle_seconds(["normal"]) <= 1
    assert consume(broker, ["normal"], 1) == [1]


def test_after_a_swap_the_settled_claims_return_and_the_held_ones_stay_held(broker, directory, copy, clock):
    for number in range(3):
        put(broker, "normal", number)
    settled, *held = take(broker, "normal")
    swap = copy()
    broker.store.ack(settled)
    clock.run(5)
    assert broker.store.renew(held) == []
    swap()

    assert in_flight_after_maintenance(broker) == 2
    assert [(numbers(broker, [each]), each.crashes) for each in take(broker, "normal")] == [([0], 0)]
    broker.store.ack(held[0])
    assert broker.store.renew(held[1:]) == []
    assert in_flight_after_maintenance(broker) == 2


def test_a_living_owner_locks_the_copy_of_its_file(broker, connect, copy, clock):
    put(broker, "normal")
    take(broker, "normal")
    copy()()

    def judge():
        other = connect()
        assert in_flight_after_maintenance(other) == 1
        clock.run(owners._COPY_SECONDS + 1)
        assert in_flight_after_maintenance(other) == 1

    broker.store.maintain(["normal"])
    assert in_child(judge) == 0


def test_the_claims_of_a_dead_owner_return_from_a_copy(broker, copy, clock):
    put(broker, "normal")
    assert in_child(lambda: take(broker, "normal")) == 0
    copy()()
    assert in_flight_after_maintenance(broker) == 1
    clock.run(3)
    assert in_flight_after_maintenance(broker) == 0


def test_a_mount_with_no_events_is_looked_at_every_polling_interval(connect, monkeypatch):
    notifier = type(new_notifier())
    read = notifier.read
    monkeypatch.setattr(notifier, "read", lambda self: read(self) and None)
    broker = connect(polling_interval=0.05)
    broker.store.watch("normal")
    for number in range(3):
        assert broker.store.claim(["normal"], 1) == []
        assert broker.store.idle_seconds(["normal"]) <= 0.05
        put(broker, "normal", number)
        assert consume(broker, ["normal"], 1) == [number]


def test_after_a_message_that_sent_no_event_the_next_is_looked_for_sooner(connect, monkeypatch):
    notifier = type(new_notifier())
    read = notifier.read
    monkeypatch.setattr(notifier, "read", lambda self: read(self) and None)
    broker = connect(polling_interval=0.05)
    broker.store.watch("normal")
    assert broker.store.claim(["normal"], 1) == []
    put(broker, "normal", 0)
    assert consume(broker, ["normal"], 1) == [0]
    monkeypatch.setattr(watcher.Watcher, "_next_round", lambda self: time.monotonic() + 1000)
    for number in range(1, 5):
        assert broker.store.claim(["normal"], 1) == []
        put(broker, "normal", number)
        assert consume(broker, ["normal"], 1) == [number]


@pytest.mark.parametrize("queue", ["normal", "private"])
def test_what_was_sent_while_the_clock_was_ahead_runs_in_order_and_delays_stay(broker, clock, queue):
    put(broker, queue, 7, created=time.time(), execute_at=time.time() + 600)
    clock.step(3600)
    for number in range(5):
        put(broker, queue, number, created=time.time())
    put(broker, queue, 8, created=time.time(), execute_at=time.time() + 60)
    broker.store.maintain([queue])
    clock.step(-3600)

    wait_until(lambda: broker.store.maintain([queue]) or broker.store.counts(queue).ready == 5)

    assert numbers(broker, take(broker, queue)) == list(range(5))
    assert sorted(numbers(broker, broker.browser.scan(queue, State.DELAYED))) == [7, 8]


def test_a_message_from_a_sender_whose_clock_is_still_ahead_is_freed(broker):
    broker.store.maintain(["private"])
    put(broker, "private", 1, lane=4, created=time.time() + 3600)
    [stored] = wait_until(
        lambda: broker.store.maintain(["private"]) or list(broker.browser.scan("private", State.READY))
    )
    assert stored.lane == 4


def test_a_step_forward_takes_no_claim_from_a_worker_or_from_php(broker, connect, directory, clock):
    put(broker, "normal")
    claims = take(broker, "normal")
    assert in_flight_after_maintenance(broker) == 1
    clock.step(3600)
    newcomer = connect()
    for _ in range(3):
        assert in_flight_after_maintenance(broker) == in_flight_after_maintenance(newcomer) == 1
        clock.run(10)
        assert broker.store.renew(claims) == []

    (directory / f"normal/processing/{int(time.time())}~job.json").write_bytes(body_of(1))
    assert in_flight_after_maintenance(broker) == 2
    clock.step(3600)
    assert in_flight_after_maintenance(broker) == 2


def test_a_step_back_does_not_put_off_the_return_of_a_lapsed_claim(broker, directory, clock):
    broker.store.declare("normal")
    (directory / f"normal/processing/{int(time.time()) + 3600}~job.json").write_bytes(body_of(1))
    assert in_flight_after_maintenance(broker) == 1
    clock.run(302)
    assert in_flight_after_maintenance(broker) == 0


def test_a_living_worker_that_stalls_keeps_its_claim_for_five_minutes_and_not_for_ever(
    broker, connect, clock
):
    put(broker, "normal")
    take(broker, "normal")
    other = connect()
    for seconds in (0, 10, 300):  # Its last renewal may be 10 seconds old when it stalls.
        clock.run(seconds)
        assert in_flight_after_maintenance(other) == 1
    clock.run(25)
    assert in_flight_after_maintenance(other) == 0
