import os
import signal

import pytest

from celery_hermes.cli import change
from kombu_hermes.stores.filesystem.browser import FileBrowser
from kombu_hermes.stores.values import Failure
from tests.store_fixtures import each_backend


@pytest.fixture
def while_asking(monkeypatch):
    """Do something between the count and the answer, which is yes."""
    return lambda action: monkeypatch.setattr(change, "confirm", lambda question: action())


@pytest.fixture
def after_each(monkeypatch):
    """Do something after each call of one of the disk browser's methods."""

    def patch(name, action):
        method = getattr(FileBrowser, name)
        monkeypatch.setattr(FileBrowser, name, lambda *args: (method(*args), action())[0])

    return patch


@each_backend("browser")
def test_cancel_takes_all_but_what_is_in_flight(queues):
    queues.one_in_each_state()
    assert queues.run("cancel", "--yes").out == "Cancelled 3 messages.\n"
    assert queues.counts_of() == (0, 0, 1, 0)


@each_backend("browser")
def test_cancel_takes_every_match_from_a_long_queue_and_nothing_else(queues):
    for number in range(330):
        queues.put(payload={"keep": number % 3 == 0})
    assert queues.run("cancel", "--where", "keep=false", "--yes", "--json").json["done"] == 220
    assert [queues.broker.unpack(each).message.payload for each in queues.stored("ready")] == [
        {"keep": True}
    ] * 110


@each_backend("browser")
def test_replay_takes_delayed_messages_only_when_asked(queues):
    queues.one_in_each_state()
    assert queues.run("replay", "--yes").out == "Replayed 1 message.\n"
    assert queues.ids("ready") == ["failed", "ready"]
    queues.run("replay", "--state", "delayed", "--yes")
    assert queues.counts_of() == (3, 0, 1, 0)


def test_replay_by_id_keeps_the_bytes_and_the_lane(disk):
    body = disk.put("a", "celery", delay=3600, lane=7)
    disk.run("replay", "--id", "a", "--yes")
    assert [(each.body, each.lane) for each in disk.stored("ready", "celery")] == [(body, 7)]


@pytest.mark.parametrize("command", [["cancel"], ["replay"], ["move", "--to-queue", "other"]])
def test_nothing_changes_without_a_yes(disk, command):
    disk.put(failure="why")
    disk.put(failure="why")
    assert disk.run(*command, "--dry-run", "--yes").out == f"Would {command[0]} 2 messages.\n"
    refused = disk.run(*command, input="\n", status=1)
    assert "2 failed in normal" in refused.err
    assert "2 messages? [y/N]" in refused.err
    assert "pass --yes" in disk.run(*command, status=1).err
    assert disk.counts_of() == (0, 0, 0, 2)
    assert disk.run(*command, "--json", input="y\n").json["done"] == 2
    assert disk.counts_of()[3] == 0


def test_only_the_counted_messages_are_changed(disk, while_asking):
    disk.put("taken")
    disk.put("counted")

    def work():
        assert disk.store.claim(["normal"], 1, fresh=True)
        disk.put("later")

    while_asking(work)
    report = disk.run("cancel", "--json").json
    assert (report["matched"], report["done"], report["gone"]) == (2, 1, 1)
    assert (disk.ids("ready"), disk.ids("in_flight")) == (["later"], ["taken"])


def test_equal_bodies_count_one_by_one(disk):
    for _ in range(3):
        disk.put_bytes(b"same")
    disk.run("cancel", "--limit", 2, "--yes")
    assert disk.counts_of() == (1, 0, 0, 0)


def test_an_id_that_was_not_cancelled_is_a_failure(disk, while_asking):
    assert disk.run("cancel", "--type", "none").out == "No messages to cancel.\n"
    assert "Nothing to cancel has the id 'a'" in disk.run("cancel", "--id", "a", status=1).err
    disk.put("a")
    while_asking(lambda: disk.store.claim(["normal"], 1, fresh=True))
    assert "too late" in disk.run("cancel", "--id", "a", status=1).err


def test_a_message_that_fails_again_at_once_is_replayed_once(disk, after_each):
    for _ in range(5):
        disk.put(failure="why")
    runs = []

    def fail_again():
        [claim] = disk.store.claim(["normal"], 1, fresh=True)
        runs.append(claim.body)
        disk.store.fail(claim, Failure("again"))

    after_each("revive", fail_again)
    disk.run("replay", "--yes")
    assert len(runs) == len(set(runs)) == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_reports_what_was_done(disk, after_each, number):
    for _ in range(3):
        disk.put()
    before = signal.getsignal(number)
    after_each("remove", lambda: os.kill(os.getpid(), number))
    assert disk.run("cancel", "--yes", status=130).out == "Cancelled 1 of 3 messages.\n"
    assert (disk.counts_of(), signal.getsignal(number)) == ((2, 0, 0, 0), before)
