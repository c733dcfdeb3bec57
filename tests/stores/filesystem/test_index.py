"""Finding the next message without listing the directory for each."""

import os
import random
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest

from kombu_hermes.stores.filesystem import index, watcher
from tests.stores.filesystem.helpers import body_of, consume, names, numbers, put, take
from tests.support.waiting import wait_until


@pytest.fixture
def broker(connect, monkeypatch):
    """With the regular checks out of the way, so that only events can wake it in time."""
    monkeypatch.setattr(watcher, "RESCAN_SECONDS", 10**9)
    return connect(polling_interval=10**9)


@pytest.fixture
def listings(monkeypatch):
    """The new/ directories that were listed."""
    listed, scandir = [], os.scandir

    def counting(path):
        if str(path).endswith("/new/"):
            listed.append(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", counting)
    return listed


@pytest.fixture
def no_inotify(monkeypatch):
    monkeypatch.setitem(sys.modules, "inotify_simple", None)


@pytest.fixture
def small_index(monkeypatch):
    monkeypatch.setattr(index, "CAPACITY", 20)
    monkeypatch.setattr(index, "SLICE", 30)


def watching(broker, *queues):
    for queue in queues:
        broker.store.watch(queue)
    assert broker.store.claim(queues, 1) == []
    return broker


def test_a_backlog_and_later_arrivals_cost_one_listing(broker, listings):
    for number in range(200):
        put(broker, "normal", number)
    broker.store.watch("normal")
    assert consume(broker, ["normal"], 100) == list(range(100))
    for number in range(200, 300):
        put(broker, "normal", number)
    assert consume(broker, ["normal"], 200) == list(range(100, 300))
    assert len(listings) == 1


def test_a_new_arrival_overtakes_by_priority_and_by_due_time(broker):
    watching(broker, "high", "normal")
    for number in range(3):
        put(broker, "normal", number)
    assert consume(broker, ["high", "normal"], 1) == [0]
    put(broker, "normal", 3, created=1)
    put(broker, "high", 4)
    assert consume(broker, ["high", "normal"], 4) == [4, 3, 1, 2]


def test_an_idle_consumer_sleeps_until_the_next_due_time(broker):
    watching(broker, "normal")
    assert broker.store.idle_seconds(["normal"]) > 5
    due = time.time() + 0.3
    put(broker, "normal", 1, execute_at=due)
    assert consume(broker, ["normal"], 1) == [1]
    assert time.time() >= due - 1e-6


def test_a_file_written_in_place_is_taken_only_once_it_is_closed(connect, directory, listings):
    broker = watching(connect(polling_interval=0.01), "normal")
    with (directory / "normal/new/job.json").open("wb", buffering=0) as file:
        file.write(body_of(1)[:10])
        broker.store.refresh()
        listings.clear()
        wait_until(lambda: broker.store.claim(["normal"], 1) or listings)
        assert broker.store.counts("normal").in_flight == 0
        file.write(body_of(1)[10:])
    assert consume(broker, ["normal"], 1) == [1]


def test_a_backlog_beyond_the_index_keeps_its_order_over_several_listings(broker, small_index, listings):
    order = random.Random(1).sample(range(300), 300)
    for number in order:
        put(broker, "private", number, lane=int(number < 100), created=1000 + (number + 200) % 300)
    broker.store.watch("private")
    assert consume(broker, ["private"], 300) == list(range(300))
    assert 300 / 60 <= len(listings) <= 300 / 20 + 2


def test_a_ready_message_is_found_among_more_delayed_ones_than_the_index_holds(broker, small_index):
    for number in range(100):
        put(broker, "normal", number, execute_at=time.time() + 3600)
    watching(broker, "normal")
    assert take(broker, "normal") == []
    put(broker, "normal", 100)
    assert consume(broker, ["normal"], 1) == [100]


def test_a_long_listing_yields_and_no_lower_queue_overtakes_it(broker, small_index):
    for number in range(100):
        put(broker, "high", number)
    put(broker, "normal", 100)
    watching(broker, "high", "normal")
    assert broker.store.idle_seconds(["high", "normal"]) == 0
    assert consume(broker, ["high", "normal"], 101) == list(range(101))


def test_the_index_is_rebuilt_when_inotify_overflows(broker, directory):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    watching(broker, "high", "normal")
    for number in range(limit + 1):  # The kernel would merge equal events that follow each other.
        os.close(os.open(f"{directory}/normal/new/{number % 2}.noise", os.O_WRONLY | os.O_CREAT))
    put(broker, "normal", 1)
    put(broker, "high", 2)
    assert consume(broker, ["high", "normal"], 2) == [2, 1]


def test_the_rescan_finds_what_inotify_does_not_report(connect, directory, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "HOLD_SECONDS", 0.2)
    broker = watching(connect(polling_interval=0.05), "normal")
    (tmp_path / "linked.json").write_bytes(body_of(1))
    os.link(tmp_path / "linked.json", directory / "normal/new/linked.json")
    assert consume(broker, ["normal"], 1) == [1]
    (directory / "normal").rename(tmp_path / "moved")
    put(broker, "normal", 2)
    assert consume(broker, ["normal"], 1) == [2]


@pytest.mark.parametrize("part", ["", "normal", "normal/new", "normal/processing", "normal/tmp"])
def test_a_deleted_directory_heals(broker, connect, directory, part):
    watching(broker, "normal")
    shutil.rmtree(directory / part)
    for number in range(2):
        put(connect(), "normal", number)
        assert consume(broker, ["normal"], 1) == [number]
    broker.store.maintain(["normal"])
    assert {"new", "processing", "tmp"} <= set(names(directory / "normal"))


def test_a_watcher_makes_its_deleted_queue_again_by_itself(broker, directory):
    watching(broker, "normal")
    shutil.rmtree(directory)
    store = broker.store
    wait_until(lambda: store.refresh() or store.claim(["normal"], 1) or store.exists("normal"), timeout=10)
    assert store.idle_seconds(["normal"]) > 5


def test_names_that_others_took_cost_one_lost_race_between_them(broker, connect, monkeypatch):
    for number in range(50):
        put(broker, "normal", number)
    broker.store.watch("normal")
    assert consume(broker, ["normal"], 1) == [0]
    assert len(take(connect(), "normal", limit=48)) == 48
    renames, rename = [], os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: renames.append(paths) or rename(*paths))
    assert consume(broker, ["normal"], 1) == [49]
    assert len(renames) == 2


def test_an_unwatched_queue_is_not_listed_for_each_message_nor_wrongly_empty(broker, listings, monkeypatch):
    monkeypatch.setattr(watcher, "_POLLING_REST", 10**9)
    for number in range(300):
        put(broker, "normal", number)
    assert [numbers(broker, take(broker, "normal", limit=1)) for _ in range(50)] == [[n] for n in range(50)]
    assert len(listings) == 1
    broker.store.purge("normal")
    put(broker, "normal", 300)
    assert numbers(broker, take(broker, "normal", limit=1)) == [300]


def test_without_inotify_it_warns_once_and_polls(connect, no_inotify, caplog):
    broker = watching(connect(polling_interval=0.05), "high", "normal")
    assert broker.store.fileno() is None
    assert caplog.text.count("inotify is not available") == 1
    producer = threading.Thread(target=lambda: [put(broker, "normal", number) for number in range(50)])
    producer.start()
    assert sorted(consume(broker, ["high", "normal"], 50)) == list(range(50))
    producer.join()


def test_polling_slows_down_and_never_lists_a_quiet_directory(connect, directory, no_inotify, listings):
    broker = watching(connect(polling_interval=0.1), "normal")
    wait_until(lambda: broker.store.claim(["normal"], 1) or broker.store.idle_seconds(["normal"]) > 0.08)
    os.utime(directory / "normal/new", (1, 1))
    take(broker, "normal")
    listings.clear()
    end = time.monotonic() + 0.2
    wait_until(lambda: broker.store.claim(["normal"], 1) or time.monotonic() > end)
    assert listings == []


@pytest.mark.parametrize(
    ("setup", "has_inotify"),
    [
        ("sys.modules['fcntl'] = None", False),
        ("import eventlet; eventlet.monkey_patch()", True),
        ("import gevent.monkey; gevent.monkey.patch_all()", True),
    ],
    ids=["no fcntl", "eventlet", "gevent"],
)
def test_the_store_works_in_an_unusual_interpreter(project, disk_url, setup, has_inotify):
    script = f"""if True:
        import sys; {setup}
        from kombu_hermes import Emitter
        from kombu_hermes.broker import Broker
        store = Broker({disk_url!r}).store
        store.watch("hermes")
        Emitter({disk_url!r}).emit("job")
        [claim] = store.claim(["hermes"], 1, fresh=True)
        Broker({disk_url!r}).store.maintain(["hermes"])
        print(store.renew([claim]), store.fileno() is not None)
    """
    done = project.python("-c", script)
    assert done.stdout == f"[] {has_inotify}\n", done.stderr
