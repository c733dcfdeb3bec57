"""The directories, names and modes that PHP relies on."""

import os
import re
import shutil
import stat
import time
from pathlib import Path

import pytest

from kombu_hermes import ConfigurationError, Message
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Failure, State
from tests.stores.filesystem.helpers import body_of, names, numbers, put, take, umask
from tests.support.php import Php


def test_a_first_message_makes_hermes_directories_and_nothing_else(broker, directory):
    put(broker, "normal")
    assert names(directory) == ["normal"]
    assert names(directory / "normal") == ["failed", "new", "processing", "tmp"]
    assert names(directory / "normal/tmp") == []


@pytest.mark.parametrize(
    ("fields", "due"),
    [
        ({"created": 1710000000.123}, "1710000000.123000"),
        ({"created": 1710000000, "execute_at": 4102444800.5}, "4102444800.500000"),
        ({"created": 1710000000, "execute_at": 5}, "0000000005.000000"),
        ({"created": -5}, "0000000000.000000"),
        ({"execute_at": 1e12}, "9999999999.000000"),
    ],
)
def test_a_file_is_named_by_its_due_time(broker, directory, fields, due):
    put(broker, "normal", **fields)
    [name] = names(directory / "normal/new")
    assert re.fullmatch(re.escape(due) + r"-[0-9a-f]{16}\.json", name)


def test_php_reads_the_time_and_the_name_from_our_claim(broker, directory):
    put(broker, "normal")
    [name] = names(directory / "normal/new")
    before = int(time.time())
    take(broker, "normal")
    [claim] = names(directory / "normal/processing")
    seconds, original = re.fullmatch(r"(\d+)-[^~]+~(.*)", claim).groups()
    assert before <= int(seconds) <= time.time()
    assert original == name


def test_messages_go_by_due_time_whatever_their_names_look_like(broker, directory):
    broker.store.declare("normal")
    put(broker, "normal", 4, created=300)
    put(broker, "normal", 2, created=900, execute_at=100)
    given = {"by-hand.json": 0, "17e0-x.json": 1, "200.json": 3, "99999999999-far.json": 5, "x.json.part": 6}
    for name, number in given.items():
        (directory / "normal/new" / name).write_bytes(body_of(number))
    assert numbers(broker, take(broker, "normal")) == [0, 1, 2, 3, 4]
    assert names(directory / "normal/new") == ["99999999999-far.json", "x.json.part"]


@pytest.mark.parametrize(
    "name", ["a~b~c.json", "x" * 250 + ".json", "\udcff\n $(x).json", "ž" * 120 + ".json"]
)
def test_an_odd_file_name_survives_a_release_and_a_failure(broker, directory, name):
    broker.store.declare("normal")
    (directory / "normal/new" / name).write_bytes(body_of(1))
    broker.store.release(*take(broker, "normal"), crashed=True)
    [claim] = take(broker, "normal")
    assert claim.crashes == 1
    broker.store.fail(claim, Failure("why"))
    [stored] = broker.browser.scan("normal", State.FAILED)
    assert (stored.body, stored.failure.reason) == (body_of(1), "why")


@pytest.mark.parametrize("state", [State.READY, State.FAILED])
def test_a_name_used_twice_overwrites_nothing(broker, directory, state):
    broker.store.declare("normal")
    claims = []
    for number in range(2):
        (directory / "normal/new/job.json").write_bytes(body_of(number))
        claims += take(broker, "normal")
    for claim in claims:
        broker.store.release(claim) if state is State.READY else broker.store.fail(claim, Failure("why"))
    assert sorted(numbers(broker, broker.browser.scan("normal", state))) == [0, 1]


@pytest.mark.parametrize(
    "queue",
    ["..", ".", "", "../out", "a/../../out", ".kombu", "shutdown", "a\0b", "a\n", "\ud800", "q" * 256],
    ids=ascii,
)
def test_a_name_that_hermes_refuses_stays_inside_and_out_of_phps_sight(broker, directory, queue):
    for name in (queue, TRANSIENT_PREFIX + queue):
        broker.store.put(name, broker.pack(name, Message("../type", id="../../id")))
        assert [broker.unpack(claim).message.id for claim in take(broker, name)] == ["../../id"]
    broker.records.set(queue, queue, "value")
    assert (names(directory.parent), names(directory)) == (["hermes"], [".kombu"])
    assert broker.store.queues() == [queue]


def test_a_shared_queue_needs_a_name_that_php_accepts(connect):
    with pytest.raises(ConfigurationError, match=r"'priorities'.*'\.\./x'"):
        connect(priorities={100: "../x"})


@pytest.mark.parametrize("url", ["hermes://", "hermes://host/dir", "hermes://dir", "hermes:///a%00b"])
def test_a_url_without_a_directory_is_refused(connect, url):
    with pytest.raises(ConfigurationError, match="hermes:///absolute/dir"):
        connect(url)


def test_a_url_may_be_relative_and_percent_encoded(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(connect("hermes://./my%20queues"), "normal")
    assert len(names(tmp_path / "my queues/normal/new")) == 1


@pytest.mark.parametrize(
    ("mask", "options", "modes"),
    [
        (0o002, {}, (0o775, 0o664)),
        (0o027, {}, (0o750, 0o640)),
        (0o077, {"dir_mode": 0o2770, "file_mode": "660"}, (0o2770, 0o660)),
        (0o000, {"dir_mode": "0o700", "file_mode": 0o600}, (0o700, 0o600)),
    ],
)
def test_everything_made_has_the_chosen_mode(connect, directory, mask, options, modes):
    broker = connect(**options)
    with umask(mask):
        for queue in ("normal", "normal", "odd name"):
            put(broker, queue)
        returned, failed = take(broker, "normal")
        broker.store.release(returned)
        broker.store.fail(failed, Failure("why"))
        broker.records.set("table", "key", "value")
        broker.shutdown_signal().send()
    found = {
        (path.is_file(), stat.S_IMODE(path.stat().st_mode)) for path in [directory, *directory.rglob("*")]
    }
    assert found == set(enumerate(modes))


def test_dir_mode_keeps_an_inherited_setgid_bit(connect, directory):
    directory.mkdir()
    directory.chmod(0o2770)
    put(connect(dir_mode=0o770), "normal")
    assert stat.S_IMODE((directory / "normal/new").stat().st_mode) == 0o2770


@pytest.mark.parametrize("options", [{"dir_mode": 0o660}, {"file_mode": 660}, {"file_mode": "rw"}])
def test_a_mode_that_would_lock_the_owner_out_is_refused(connect, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        connect(**options)


def test_fsync_flushes_new_directories_then_the_file_then_its_name(connect, directory, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.readlink(f"/dev/fd/{descriptor}")))
    durable = connect(fsync=True)
    put(durable, "normal")
    [name] = names(directory / "normal/new")
    assert set(synced[:-2]) == {str(directory.parent), str(directory), f"{directory}/normal"}
    assert synced[-1] == f"{directory}/normal/new"
    synced.clear()
    put(durable, "normal")
    [second] = set(names(directory / "normal/new")) - {name}
    put(durable, TRANSIENT_PREFIX + "events")
    put(connect(), "normal")
    assert synced == [f"{directory}/normal/tmp/{second}", f"{directory}/normal/new"]


def test_php_and_python_read_each_others_files(broker, disk_url):
    php = Php(disk_url, broker.options.priorities)
    id = php.emit("job", {"n": 1, "text": "žltý/😀"}, priority=110)
    [claim] = take(broker, "high")
    assert (broker.unpack(claim).message.id, numbers(broker, [claim])) == (id, [1])
    broker.store.release(claim)
    put(broker, "normal", 2)
    put(broker, "high", 3, execute_at=time.time() + 3600)
    assert [event["payload"] for event in php.drain()] == [{"n": 1, "text": "žltý/😀"}, {"n": 2}]


def test_a_version_1_directory_opens(connect, directory):
    shutil.copytree(Path(__file__).with_name("version1"), directory)
    broker = connect()
    assert broker.store.queues() == ["celery", "normal", "reports@eu"]
    assert broker.records.all("paused") == {"celery": "1"}
    [failed] = broker.browser.scan("normal", State.FAILED)
    assert (failed.body, failed.failure) == (b"{", Failure("The body is not JSON", None, 1710000009.5))
    broker.store.maintain(["normal"])
    claims = take(broker, "normal", "celery", "reports@eu", TRANSIENT_PREFIX + "reply")
    assert numbers(broker, claims) == [1, 2, 3, 4, 6, 5, 7, 8]
    assert [claim.crashes for claim in claims[:4]] == [1, 1, 2, 0]
    assert numbers(broker, broker.browser.scan("normal", State.DELAYED)) == [9]
