"""What the lines cost and leave behind on disk. tests/stores/test_lines.py has what they promise."""

import os
import random
import threading
import time

import pytest

from kombu_hermes.errors import StoreFull
from kombu_hermes.stores.filesystem import files, line_tree
from kombu_hermes.stores.values import State
from tests.stores.filesystem.helpers import age, body_of, names, numbers, put, take

LINE = "a" * 32


def block_all(broker, orders):
    for number in range(len(orders)):
        put(broker, "normal", number)
    for claim, order in zip(take(broker, "normal", limit=len(orders)), orders, strict=True):
        broker.store.lines.block(claim, LINE, order)


@pytest.mark.parametrize("step", [0, 1e-6, 0.01, 1000])
def test_a_long_line_keeps_its_order_in_small_directories_and_leaves_nothing(
    broker, directory, monkeypatch, step
):
    monkeypatch.setattr(line_tree, "CAPACITY", 4)
    orders = [round(1_700_000_000 + step * number, 6) for number in range(300)]
    block_all(broker, random.sample(orders, len(orders)))
    assert max(len(found) for _, _, found in os.walk(directory / "normal/.blocked")) == 4
    assert broker.store.lines.length("normal", LINE) == 300

    assert [broker.store.lines.unblock("normal", LINE) for _ in orders] == orders
    assert names(directory / "normal") == ["failed", "new", "processing", "tmp"]


def test_threads_that_block_and_unblock_at_once_move_each_message_once(broker, connect):
    unblocked, blocker = [], threading.Thread(target=block_all, args=[broker, [5.0] * 200])

    def unblock(lines):
        while blocker.is_alive() or lines.first("normal", LINE):
            unblocked.extend(filter(None, [lines.unblock("normal", LINE)]))

    threads = [blocker, *(threading.Thread(target=unblock, args=[connect().store.lines]) for _ in range(2))]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert len(unblocked) == 200
    assert sorted(numbers(broker, take(broker, "normal", limit=300))) == list(range(200))


def test_a_claim_is_held_although_renewals_hide_it_from_listings(broker, monkeypatch):
    put(broker, "normal")
    [claim] = take(broker, "normal")
    missed, listing = [[], []], files.listing
    monkeypatch.setattr(files, "listing", lambda path: missed.pop() if missed else listing(path))
    assert broker.store.lines.is_held("normal", broker.store.lines.mark(claim))


def test_the_count_of_crashes_outlasts_a_long_wait(broker, directory):
    put(broker, "normal")
    broker.store.release(*take(broker, "normal"), crashed=True)
    broker.store.lines.block(*take(broker, "normal"), LINE, 1.0)
    for path in directory.rglob("*"):
        age(path, 2 * files.STALE_SECONDS)
    broker.store.maintain(["normal"])
    broker.store.lines.unblock("normal", LINE)
    assert [claim.crashes for claim in take(broker, "normal")] == [1]


def test_a_hand_made_name_that_is_used_again_overwrites_nothing(broker, directory):
    broker.store.declare("normal")
    seen = set()
    for number in range(2):
        (directory / "normal/new/job.json").write_bytes(body_of(number))
        age(directory / "normal/new/job.json", number * 10)
        assert numbers(broker, broker.browser.scan_unseen("normal", seen)) == [number]
        broker.store.lines.block(*take(broker, "normal"), LINE, 1.0)
    while broker.store.lines.unblock("normal", LINE):
        pass
    assert sorted(numbers(broker, take(broker, "normal"))) == [0, 1]


def test_a_scan_for_the_unseen_reads_no_body_twice_and_waits_for_the_delayed(broker, monkeypatch):
    put(broker, "normal", 1)
    put(broker, "normal", 2, execute_at=time.time() + 100)
    seen, read, read_message = set(), [], files.read_message
    monkeypatch.setattr(files, "read_message", lambda *args: read.append(args) or read_message(*args))
    assert [numbers(broker, broker.browser.scan_unseen("normal", seen)) for _ in range(2)] == [[1], []]
    later = time.time() + 200
    monkeypatch.setattr(time, "time", lambda: later)
    assert (numbers(broker, broker.browser.scan_unseen("normal", seen)), len(read)) == ([2], 2)


def test_blocking_on_a_full_disk_is_refused_and_unblocking_is_not(connect, small_disk):
    broker = connect(f"hermes://{small_disk.path}")
    block_all(broker, [1.0])
    put(broker, "normal", 1)
    [claim] = take(broker, "normal")
    small_disk.fill(inodes=True)
    with pytest.raises(StoreFull):
        broker.store.lines.block(claim, "b" * 32, 1.0)
    broker.store.lines.block(claim, LINE, 2.0)
    assert [broker.store.lines.unblock("normal", LINE) for _ in range(3)] == [1.0, 2.0, None]
    assert sorted(numbers(broker, broker.browser.scan("normal", State.READY))) == [0, 1]
