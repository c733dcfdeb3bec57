"""New entries follow the root directory, so that several unix users can share it."""

import os
import stat
import subprocess
import time

import pytest
from celery import Celery

from kombu_hermes.stores.values import TRANSIENT_PREFIX, Counts, Failure, Item
from tests.stores.filesystem.helpers import (
    GROUP,
    PHP_USER,
    PYTHON_USER,
    as_user,
    body_of,
    numbers,
    put,
    take,
    umask,
)
from tests.support.processes import require

LINE = "a" * 32
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="Only root can play two users")


def make_one_of_everything(broker, root):
    for queue in ("normal", "normal", "normal", "normal", "odd name", TRANSIENT_PREFIX + "reply"):
        put(broker, queue)
    broker.store.put_many([("batch", Item(body_of(0), 1))] * 20, lambda index: None)
    returned, failed, blocked, _ = take(broker, "normal")
    broker.store.release(returned)
    broker.store.fail(failed, Failure("why"))
    broker.store.lines.block(blocked, LINE, 1.0)
    broker.records.set("table", "key", "value")
    broker.records.swap("table", "other", None, "value")
    broker.shutdown_signal().send()
    backend = Celery(backend=f"hermes://{root}", set_as_current=False).backend
    backend.store_result("task", 1, "PROGRESS")
    backend.set_chord_size("chord", 2)
    backend.add_to_chord("chord", None)


def access_in(root):
    found = [path.lstat() for path in root.rglob("*")]
    return {(stat.filemode(each.st_mode), each.st_uid, each.st_gid) for each in found}


@pytest.mark.parametrize(
    ("mode", "mask", "expected"),
    [
        (0o2770, 0o077, {"drwxrws---", "-rw-rw----"}),
        (0o775, 0o022, {"drwxrwxr-x", "-rw-rw-r--"}),
        (0o700, 0o000, {"drwx------", "-rw-------"}),
        (0o1777, 0o022, {"drwxr-xr-x", "-rw-r--r--", "-rw-rw-rw-"}),  # The last is the shutdown file.
    ],
    ids=["setgid", "group", "private", "sticky"],
)
def test_everything_made_follows_the_roots_mode(connect, directory, mode, mask, expected):
    directory.mkdir()
    directory.chmod(mode)
    with umask(mask):
        make_one_of_everything(connect(fsync=True), directory)
    assert {each[0] for each in access_in(directory)} == expected


@needs_root
@pytest.mark.parametrize("options", [{}, {"dir_mode": 0o750, "file_mode": 0o640}])
def test_what_root_makes_belongs_to_the_roots_owner(connect, directory, options):
    directory.mkdir(0o750)
    os.chown(directory, PYTHON_USER, GROUP)
    make_one_of_everything(connect(**options), directory)
    assert access_in(directory) == {("drwxr-x---", PYTHON_USER, GROUP), ("-rw-r-----", PYTHON_USER, GROUP)}


@needs_root
@pytest.mark.parametrize("mode", [0o2770, 0o770], ids=["setgid", "plain"])
def test_a_second_user_of_the_group_can_use_all_that_the_first_made(connect, public, mode):
    root = public / "queues"
    root.mkdir()
    os.chown(root, 0, GROUP)
    root.chmod(mode)
    broker = connect(f"hermes://{root}")
    make_one_of_everything(connect(f"hermes://{public}/imports"), public / "imports")

    def take_over():
        broker.store.maintain(["normal"])
        assert broker.store.lines.unblock("normal", LINE) == 1.0
        for claim in take(broker, "normal", "odd name", "batch"):
            broker.store.ack(claim) if numbers(broker, [claim]) == [0] else pytest.fail("Unread")
        assert broker.records.swap("table", "other", "value", None)
        broker.records.delete("table", "key")
        make_one_of_everything(broker, root)

    with umask(0o077):
        as_user(PHP_USER, lambda: make_one_of_everything(broker, root))
        as_user(PYTHON_USER, take_over)
    assert broker.store.counts("normal") == Counts(1, 0, 1, 2, broker.store.counts("normal").oldest, 1)


@needs_root
def test_php_can_touch_the_signal_file_that_root_made(broker, public):
    """With a time, as Hermes's SharedFileShutdown calls it, only the file's owner may."""
    require("php")
    os.chown(public, PHP_USER, GROUP)
    public.chmod(0o755)
    broker.shutdown_signal(public / "stop").send()
    touch = f"exit(touch('{public}/stop', {int(time.time())}) ? 0 : 1);"
    subprocess.run(["php", "-r", touch], user=PHP_USER, group=PHP_USER, cwd=public, check=True)


@needs_root
@pytest.mark.parametrize("is_phps", [False, True])
def test_a_signal_file_that_php_cannot_touch_is_made_with_a_warning(broker, public, caplog, is_phps):
    require("php")
    os.chown(public, PHP_USER, GROUP)
    public.chmod(0o2770)
    signal = broker.shutdown_signal(public / "stop")
    if is_phps:
        as_user(PHP_USER, signal.send)

    def send():
        signal.send()
        assert ("chown" in caplog.text) != is_phps

    as_user(PYTHON_USER, send)

    touch = f"exit(@touch('{public}/stop', time()) ? 0 : 1);"
    done = subprocess.run(["php", "-r", touch], user=PHP_USER, group=GROUP, cwd=public, check=False)
    assert (done.returncode == 0) == is_phps


@needs_root
def test_an_entry_that_may_not_be_moved_is_reported_and_passed_over(connect, public, caplog):
    broker = connect(f"hermes://{public}")
    put(broker, "normal", 1)
    (public / "normal/new/x.json").mkdir(0o755)

    def run():
        assert numbers(broker, take(broker, "normal")) == [1]
        broker.store.watch("normal")
        put(broker, "normal", 2)
        assert numbers(broker, broker.store.claim(["normal"], 5)) == [2]
        assert take(broker, "normal") == [] and broker.store.idle_seconds(["normal"]) < 2
        assert caplog.text.count("Cannot take one entry") == 1 and "x.json" in caplog.text

    as_user(PYTHON_USER, run)
