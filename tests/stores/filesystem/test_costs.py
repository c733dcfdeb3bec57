"""What a batch, a crowd of workers and many queues cost, counted in calls and not in time."""

import os
import select
import sys
import time

import pytest

from kombu_hermes.errors import StoreFull, StoreUnavailable
from kombu_hermes.stores.filesystem import changes, locks, system, watcher
from kombu_hermes.stores.values import Item
from tests.stores.filesystem.helpers import body_of, consume, names, numbers, put, take
from tests.support.waiting import wait_until


def batch(count, size=0):
    return [
        (["normal", "high"][number % 2], Item(body_of(number) + b" " * size, 1)) for number in range(count)
    ]


def system_calls(action):
    called = []

    def on_call(frame, event, function):
        if event == "c_call" and function.__module__ == "posix":
            called.append(function.__name__)

    sys.setprofile(on_call)
    try:
        action()
    finally:
        sys.setprofile(None)
    return called


@pytest.mark.parametrize(("count", "flushes"), [(4, ["file"] * 4), (100, ["filesystem"])])
def test_a_durable_batch_flushes_its_bodies_then_its_names_and_then_reports(
    connect, directory, monkeypatch, count, flushes
):
    broker, events = connect(fsync=True), []
    broker.store.declare("normal"), broker.store.declare("high")

    def noting(kind, flush):
        return lambda what: events.append((kind, len(names(directory / "normal/new")))) or flush(what)

    monkeypatch.setattr(system, "flush", noting("file", system.flush))
    monkeypatch.setattr(system, "flush_filesystem", noting("filesystem", system.flush_filesystem))
    monkeypatch.setattr(system, "flush_directory", noting("directory", os.stat))
    broker.store.put_many(batch(count), events.append)

    assert events == [*((kind, 0) for kind in flushes), *[("directory", count // 2)] * 2, *range(count)]
    assert numbers(broker, take(broker, "normal", "high")) == [*range(0, count, 2), *range(1, count, 2)]


@pytest.mark.parametrize("fsync", [False, True])
def test_a_batch_that_fills_the_disk_says_what_was_stored(connect, small_disk, fsync):
    broker, stored = connect(f"hermes://{small_disk.path}", fsync=fsync), []
    with pytest.raises(StoreFull):
        broker.store.put_many(batch(100, 100_000), stored.append)
    assert 0 < len(stored) < 100
    assert sorted(numbers(broker, take(broker, "normal", "high"))) == stored
    assert names(small_disk.path / "normal/tmp") == names(small_disk.path / "high/tmp") == []


def test_a_publish_is_four_calls_on_files(broker, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)
    put(broker, "normal")
    called = system_calls(lambda: broker.store.put("normal", Item(b"{}", 2)))
    assert called == ["urandom", "open", "write", "close", "replace"]


def test_empty_queues_cost_no_system_call_until_one_has_news(connect, monkeypatch):
    monkeypatch.setattr(watcher, "RESCAN_SECONDS", 10**9)
    broker, queues = connect(polling_interval=10**9), [f"queue{number}" for number in range(50)]
    for queue in queues:
        broker.store.watch(queue)
    assert broker.store.claim(queues, 1) == []
    assert system_calls(lambda: (broker.store.claim(queues, 1), broker.store.idle_seconds(queues))) == []
    put(broker, "queue40", 1)
    assert consume(broker, queues, 1) == [1]


def test_a_queue_that_has_not_changed_passes_its_check_without_being_claimed_from(connect, monkeypatch):
    monkeypatch.setattr(changes.Changes, "may_have_changed", lambda self: False)
    store = connect(polling_interval=0.05).store
    store.watch("normal")
    assert store.claim(["normal"], 1) == []
    due = store.empty_until()["normal"]
    wait_until(lambda: time.monotonic() > due)
    store.refresh()
    assert store.empty_until()["normal"] > due


def test_a_worker_that_keeps_losing_to_a_crowd_is_not_woken_and_still_steps_in(connect, monkeypatch):
    monkeypatch.setattr(watcher, "_QUICK_LISTING_SECONDS", 100)
    monkeypatch.setattr(watcher, "_STANDBY_SECONDS_EACH", 100)
    monkeypatch.setattr(watcher, "_LONGEST_STANDBY", 0.5)
    winner, *losers = crowd = [connect(polling_interval=30) for _ in range(3)]
    for each in crowd:
        put(each, "other")
        take(each, "other")
        each.store.watch("normal")

    def is_woken(broker):
        return bool(select.select([broker.store.fileno()], [], [], 0)[0])

    woken = []
    for number in range(10):
        put(winner, "normal", number)
        woken.append(is_woken(losers[0]))
        assert consume(winner, ["normal"], 1) == [number]
        for each in losers * 2:
            each.store.refresh()
            assert each.store.claim(["normal"], 1) == []
    assert woken[0] and woken.count(True) <= 6

    put(winner, "normal", 10)
    assert losers[0].store.idle_seconds(["normal"]) <= 0.5
    assert consume(losers[0], ["normal"], 1) == [10]
    assert losers[0].store.claim(["normal"], 1) == []
    put(winner, "normal", 11)
    assert is_woken(losers[0])


def test_a_swap_does_not_wait_for_ever_for_a_stopped_process(broker, directory, monkeypatch):
    monkeypatch.setattr(locks, "_STUCK_SECONDS", 0.05)
    assert broker.records.swap("table", "key", None, "1")
    [lock] = (directory / ".kombu/locks").iterdir()
    with locks.locked(system.open_for_lock(str(lock))), pytest.raises(StoreUnavailable, match="held a lock"):
        broker.records.swap("table", "key", "1", "2")
    assert broker.records.swap("table", "key", "1", "2")
