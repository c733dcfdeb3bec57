"""A full disk, missing permissions, and entries that are no messages."""

import os
import shutil

import pytest

from kombu_hermes import SerializeError, StoreError
from kombu_hermes.stores.values import Counts, Failure, State
from tests.stores.filesystem.helpers import (
    GROUP,
    PHP_USER,
    PYTHON_USER,
    as_user,
    in_child,
    names,
    numbers,
    put,
    take,
    umask,
)


def test_a_full_disk_refuses_a_message_clearly_and_leaves_no_part_of_it(connect, small_disk):
    broker = connect(f"hermes://{small_disk.path}")
    put(broker, "normal", 1)
    with pytest.raises(StoreError, match=r"queue 'normal'.*No space left.*Free some space"):
        put(broker, "normal", "x" * 5_000_000)
    assert names(small_disk.path / "normal/tmp") == []
    put(broker, "normal", 2)
    assert numbers(broker, take(broker, "normal")) == [1, 2]


@pytest.mark.parametrize("inodes", [False, True], ids=["space", "inodes"])
def test_a_new_consumer_can_settle_every_way_on_a_full_disk(connect, small_disk, inodes):
    broker = connect(f"hermes://{small_disk.path}")
    for number in range(3):
        put(broker, "normal", number)
    small_disk.fill(inodes)
    with pytest.raises(StoreError, match="No space left"):
        put(broker, "normal")
    broker.store.watch("normal")
    claims = acked, released, failed = take(broker, "normal")
    assert in_child(lambda: broker.store.maintain(["normal"])) == 0
    assert broker.store.renew(claims) == []
    broker.store.release(released)
    broker.store.fail(failed, Failure("why"))
    broker.store.ack(acked)
    found = [numbers(broker, broker.browser.scan("normal", state)) for state in (State.READY, State.FAILED)]
    assert found == [[1], [2]]


def test_a_claimant_gets_its_lock_once_there_is_room(connect, small_disk, caplog):
    broker = connect(f"hermes://{small_disk.path}")
    for number in range(2):
        put(broker, "normal", number)
    small_disk.fill(inodes=True)
    take(broker, "normal", limit=1)
    assert "return only after visibility_timeout" in caplog.text
    small_disk.empty()
    broker.store.maintain(["normal"])
    take(broker, "normal", limit=1)
    broker.close()
    broker.store.maintain(["normal"])
    assert numbers(broker, take(broker, "normal")) == [1]


@pytest.mark.parametrize("part", ["new", "tmp", "processing"])
def test_a_missing_permission_is_named_and_loses_nothing(connect, public, part):
    broker = connect(f"hermes://{public}")

    def run():
        put(broker, "normal", 1)
        broker.store.watch("normal")
        (public / "normal" / part).chmod(0o555)
        with pytest.raises(StoreError, match=rf"Permission denied.*/normal/{part}/.*dir_mode"):
            put(broker, "normal", 2) if part == "tmp" else broker.store.claim(["normal"], 1)
        (public / "normal" / part).chmod(0o755)
        assert numbers(broker, broker.store.claim(["normal"], 2)) == [1]

    as_user(PYTHON_USER, run)


def test_an_unreadable_file_is_reported_and_not_taken_for_empty(connect, public):
    broker = connect(f"hermes://{public}")

    def run():
        put(broker, "normal")
        next((public / "normal/new").iterdir()).chmod(0o200)
        with pytest.raises(SerializeError, match=r"may not be read.*file_mode"):
            broker.unpack(*take(broker, "normal"))

    as_user(PYTHON_USER, run)


def test_two_users_share_a_directory_by_its_modes(connect, public):
    if os.getuid() == 0:
        os.chown(public, 0, GROUP)
        public.chmod(0o2777)
    broker = connect(f"hermes://{public}/queues", dir_mode=0o770, file_mode=0o660)

    def rescue():
        broker.store.maintain(["normal"])
        [claim] = take(broker, "normal")
        assert claim.crashes == 1
        broker.store.ack(claim)

    with umask(0o077):
        as_user(PHP_USER, lambda: put(broker, "normal") or take(broker, "normal"))
        as_user(PYTHON_USER, rescue)
    assert broker.store.counts("normal") == Counts()


def test_a_file_in_place_of_the_directory_is_named(broker, directory):
    directory.touch()
    for action in (broker.store.connect, lambda: put(broker, "normal")):
        with pytest.raises(StoreError, match=f"Not a directory: '{directory}"):
            action()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkdir, "not a regular file"),
        (os.mkfifo, "empty"),
        (lambda path: path.symlink_to(path.parents[3] / "outside"), "not a regular file"),
        (lambda path: path.touch() or os.truncate(path, 2**40), "1099511627776 bytes; max_message_bytes"),
    ],
    ids=["directory", "pipe", "link", "terabyte"],
)
def test_an_entry_that_is_no_message_fails_unread(broker, directory, make, reason):
    broker.store.declare("normal")
    outside = directory.with_name("outside")
    outside.write_text("not the queue's")
    make(directory / "normal/new/odd.json")
    [claim] = take(broker, "normal")
    with pytest.raises(SerializeError, match=reason):
        broker.unpack(claim)
    broker.store.fail(claim, Failure(reason))
    [stored] = broker.browser.scan("normal", State.FAILED)
    assert stored.body == b""
    assert broker.browser.remove(stored)
    assert (names(directory / "normal/failed"), outside.read_text()) == ([], "not the queue's")


@pytest.mark.parametrize("size", [16383, 16384, 16385, 1_000_000])
def test_a_body_of_any_allowed_size_is_read_whole(connect, directory, size):
    broker = connect(max_message_bytes=size)
    broker.store.declare("normal")
    body = os.urandom(size)
    (directory / "normal/new/job.json").write_bytes(body)
    assert [claim.body for claim in take(broker, "normal")] == [body]


def test_a_held_message_can_still_fail_or_return_after_its_directories_are_deleted(broker, directory):
    for number in range(2):
        put(broker, "normal", number)
    released, failed = take(broker, "normal")
    for part in ("new", "failed", "tmp"):
        shutil.rmtree(directory / "normal" / part)
    broker.store.fail(failed, Failure("why"))
    broker.store.release(released)
    assert numbers(broker, take(broker, "normal")) == [0]
    assert [stored.failure.reason for stored in broker.browser.scan("normal", State.FAILED)] == ["why"]
