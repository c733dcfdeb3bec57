"""Claims that outlive their worker, and what else is left lying about."""

import os
import shutil
import time

import pytest

from kombu_hermes.stores.filesystem import files
from tests.stores.filesystem.helpers import age, body_of, in_child, names, numbers, put, take
from tests.support.php import Php


def rescued(broker):
    broker.store.maintain(["normal"])
    return take(broker, "normal")


@pytest.mark.parametrize("timeout", [300, 0])
def test_a_dead_claimants_message_returns_at_once_and_each_death_counts(connect, directory, timeout):
    broker = connect(visibility_timeout=timeout)
    put(broker, "normal")
    for _ in range(3):
        assert in_child(lambda: rescued(broker)[0]) == 0
    [claim] = rescued(broker)
    assert (claim.crashes, claim.redelivered) == (3, True)
    broker.store.ack(claim)
    broker.close()
    assert [path for path in directory.rglob("*") if path.is_file()] == []


def test_a_living_claimant_keeps_its_message_from_another_process(broker, connect):
    put(broker, "normal")
    claims = take(broker, "normal")
    assert in_child(lambda: connect().store.maintain(["normal"])) == 0
    assert broker.store.renew(claims) == []


def test_a_surviving_child_does_not_keep_its_dead_parents_claim(broker):
    put(broker, "normal", 1)
    (held, let_go), (started, start) = os.pipe(), os.pipe()

    def claim_and_fork():
        take(broker, "normal")
        if os.fork() == 0:
            os.close(let_go)
            os.write(start, b"x")
            os.read(held, 1)

    try:
        assert in_child(claim_and_fork) == 0
        os.read(started, 1)
        assert numbers(broker, rescued(broker)) == [1]
    finally:
        for descriptor in (held, let_go, started, start):
            os.close(descriptor)


def test_a_deleted_lock_file_is_made_again(broker, connect, directory):
    put(broker, "normal")
    claims = take(broker, "normal")
    shutil.rmtree(directory / ".kombu")
    broker.store.maintain(["normal"])
    assert in_child(lambda: connect().store.maintain(["normal"])) == 0
    assert broker.store.renew(claims) == []


@pytest.mark.parametrize(("timeout", "seconds", "returns"), [(300, 200, []), (300, 302, [1]), (0, 10**6, [])])
def test_phps_claim_returns_by_the_timeout_alone(connect, directory, timeout, seconds, returns):
    broker = connect(visibility_timeout=timeout)
    broker.store.declare("normal")
    (directory / f"normal/processing/{int(time.time()) - seconds}~1-job.json").write_bytes(body_of(1))
    (directory / "normal/processing/notes.txt").touch()
    assert numbers(broker, rescued(broker)) == returns
    assert "notes.txt" in names(directory / "normal/processing")


def test_php_leaves_our_renewed_claim_and_returns_a_lapsed_one(broker, disk_url, directory, monkeypatch):
    php = Php(disk_url, broker.options.priorities)
    for number in range(3):
        put(broker, "normal", number, created=number)
    long_ago = time.time() - 1000
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: long_ago)
        renewed, stalled = take(broker, "normal", limit=2)
    assert broker.store.renew([renewed]) == []
    assert [event["payload"]["n"] for event in php.drain()] == [1, 2]
    assert broker.store.renew([renewed, stalled]) == [stalled]


def test_stale_files_are_collected_and_fresh_ones_left(broker, connect, directory):
    for number in range(2):
        put(broker, "normal", number)
    for claim in take(broker, "normal"):
        broker.store.release(claim, crashed=True)
    run_by_php, waiting = names(directory / "normal/new")
    (directory / "normal/new" / run_by_php).unlink()
    (directory / ".kombu/tmp/half-deleted/new").mkdir(parents=True)
    for name in ("normal/tmp/old.json", ".kombu/tmp/record", ".kombu/owners/0123456789abcdef"):
        (directory / name).touch()
    for path in directory.rglob("*"):
        age(path, files.STALE_SECONDS + 60)
    (directory / "normal/tmp/being-written.json").touch()
    connect().store.maintain(["normal"])
    assert names(directory / "normal/tmp") == ["being-written.json"]
    assert names(directory / ".kombu/tmp") == []
    assert len(names(directory / ".kombu/owners")) == 1
    assert names(directory / "normal/.returns") == [waiting]
    assert [claim.crashes for claim in take(broker, "normal")] == [1]
