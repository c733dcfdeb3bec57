"""A real process meets SIGKILL, or an I/O error, at each system call of each step in turn."""

import contextlib
import errno
import functools
import itertools
import os
import signal
import sys
import time

import pytest

from kombu_hermes import StoreError
from kombu_hermes.stores.filesystem import files
from kombu_hermes.stores.values import Copy, Failure, Item, State
from tests.stores.filesystem.helpers import age, body_of, in_child, take

BODY = body_of(1) + b" " * 20_000  # More than the first read takes.
LINE = "a" * 32
MODES = {"dir_mode": 0o770, "file_mode": 0o660}


def publish(broker):
    return lambda: broker.store.put("normal", Item(BODY, 1))


def publish_in_a_batch(broker):
    return lambda: broker.store.put_many([("normal", Item(BODY, 1))], lambda index: None)


def claim(broker):
    publish(broker)()
    return lambda: take(broker, "normal")


def settling(verb, *args):
    def prepare(broker):
        [held] = claim(broker)()
        return lambda: getattr(broker.store, verb)([held] if verb == "renew" else held, *args)

    return prepare


def ack_a_redelivery(broker):
    settling("release")(broker)()
    [held] = take(broker, "normal")
    return lambda: broker.store.ack(held)


def rescue(broker):
    assert in_child(claim(broker)) == 0
    return lambda: broker.store.maintain(["normal"])


def block(broker):
    [held] = claim(broker)()
    return lambda: broker.store.lines.block(held, LINE, 1.0)


def unblock(broker):
    settling("release")(broker)()
    broker.store.lines.block(*take(broker, "normal"), LINE, 1.0)
    return lambda: broker.store.lines.unblock("normal", LINE)


#: Each step, with where the message is before it and after it.
STEPS = {
    "publish": (publish, None, "normal"),
    "publish-many": (publish_in_a_batch, None, "normal"),
    "claim": (claim, "normal", "normal"),
    "renew": (settling("renew"), "normal", "normal"),
    "ack": (settling("ack"), "normal", None),
    "ack-again": (ack_a_redelivery, "normal", None),
    "release": (settling("release"), "normal", "normal"),
    "fail": (settling("fail", Failure("why")), "normal", "failed"),
    "forward": (settling("forward", "php"), "normal", "php"),
    "rescue": (rescue, "normal", "normal"),
    "block": (block, "normal", "blocked"),
    "unblock": (unblock, "blocked", "normal"),
    "replace": (settling("replace", [Copy(Item(BODY, 1), crashes=2)]), "normal", "normal"),
    "replace-failed": (settling("replace", [Copy(Item(BODY, 1), Failure("why"))]), "normal", "failed"),
}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_io_error():
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def break_at(number, fault, prepare, broker):
    """Take a step, with the fault in place of its nth system call. End with status 0 if it makes fewer."""
    action, calls = prepare(broker), itertools.count()

    def on_call(frame, event, function):
        is_system_call = event == "c_call" and function.__module__ in ("posix", "fcntl", "io", "_io")
        is_pure = is_system_call and function.__name__ in (
            "fspath",
            "strerror",
            "urandom",
            "getpid",
            "getegid",
        )
        if is_system_call and not is_pure and next(calls) == number:
            fault()

    sys.setprofile(on_call)
    with contextlib.suppress(StoreError):
        action()
    sys.setprofile(None)
    if next(calls) > number:
        die()


def places(broker):
    """Where the next worker finds the message. It acks what it can take."""
    broker.store.maintain(["normal", "php"])
    found = []
    for each in take(broker, "normal", "php"):
        found.append((each.queue, each.body))
        broker.store.ack(each)
    for state in (State.FAILED, State.BLOCKED):
        for each in list(broker.browser.scan("normal", state)):
            found.append((state.value, each.body))
            broker.browser.remove(each)
    assert all(body == BODY for _, body in found)
    return [place for place, _ in found]


def litter_after_an_hour(broker, root):
    for path in root.rglob("*"):
        age(path, files.STALE_SECONDS + 60)
    broker.store.maintain(["normal", "php"])
    broker.close()
    return [path for path in root.rglob("*") if path.is_file() or LINE in path.parts]


@pytest.mark.parametrize("fault", [die, raise_io_error])
@pytest.mark.parametrize("step", STEPS)
def test_a_fault_at_any_system_call_leaves_the_message_whole_and_in_one_place(
    connect, tmp_path, monkeypatch, step, fault
):
    prepare, before, after = STEPS[step]
    outcomes = []
    for number in itertools.count():
        root = tmp_path / str(number)
        victim = connect(f"hermes://{root}", fsync=step.startswith("publish"), **MODES)
        survivor, tidier = (connect(f"hermes://{root}") for _ in range(2))
        status = in_child(functools.partial(break_at, number, fault, prepare, victim))
        assert status in (0, -signal.SIGKILL)
        with monkeypatch.context() as patch:
            if any(root.glob("normal/processing/*-nolock*")):  # The error cost it its lock file.
                assert fault is raise_io_error
                patch.setattr(time, "time", functools.partial(float, time.time() + 302))
            outcomes.append(places(survivor))
        survivor.close()
        assert litter_after_an_hour(tidier, root) == [], f"System call {number}"
        if status == 0:
            break
    first, last = ([place] if place else [] for place in (before, after))
    assert first in outcomes and outcomes[-1] == last
    # The copies come before the ack, so only a replacement can leave both.
    allowed = [first, last, first + last] if step.startswith("replace") else [first, last]
    assert all(outcome in allowed for outcome in outcomes), outcomes
    assert len(outcomes) > 1
