"""The faults. Each waits for a victim at work, strikes, and books whose claims it may have cost."""

import contextlib
import os
import signal
import time

import psutil

from tests.soak.accounts import Blow, Span
from tests.soak.targets import LEASE

#: Disk counts a lease in whole seconds, and a rescuer looks once a second.
_PAST_THE_LEASE = LEASE + 2.5


def kill(soak):
    worker = _busy_worker(soak, spare=soak.fleet.steady)
    began, worker.expected_status = time.monotonic(), -signal.SIGKILL
    worker.kill()
    soak.accounts.strike(Blow("kill", worker, Span(began, time.monotonic())))


def stall(soak):
    worker = _busy_worker(soak)
    began = time.monotonic()
    worker.signal_group(signal.SIGSTOP)
    worker.resume_at = time.monotonic() + _PAST_THE_LEASE
    soak.accounts.strike(Blow("stall", worker, Span(began, worker.resume_at)))


def term(soak):
    _busy_worker(soak, spare=soak.fleet.steady).terminate()


def kill_child(soak):
    def busy_children():
        serving = [each for each in soak.fleet.python if each.is_serving]
        children = [(child, each) for each in serving for child in psutil.Process(each.pid).children()]
        return [(child, each) for child, each in children if child.pid in soak.fleet.busy]

    child, worker = soak.random.choice(soak.wait(busy_children))
    _hesitate(soak)
    began = time.monotonic()
    child.kill()
    soak.fleet.busy.pop(child.pid, None)
    soak.accounts.strike(Blow("kill_child", worker, Span(began, time.monotonic()), child.pid))


def kill_php(soak):
    worker = _freeze_php(soak, "kill_php")
    worker.expected_status = -signal.SIGKILL
    worker.kill()


def stall_php(soak):
    _freeze_php(soak, "stall_php").resume_at = time.monotonic() + _PAST_THE_LEASE


def kill_producer(soak):
    producer = _sending_producer(soak)
    if producer.running:
        producer.kill()


def kill_beat(soak):
    """The other one has started by then, so no tick may be missed."""
    beats = soak.fleet.beats
    soak.wait(lambda: len(beats) == 2 and all(each.running and "Starting" in each.log for each in beats))
    soak.pause(0.2)
    beat = soak.random.choice(beats)
    beat.expected_status = -signal.SIGKILL
    beat.kill()


def restart(soak):
    with _without_php_workers(soak), _with_failing_producers(soak):
        _sending_producer(soak)
        # One that is shutting down may end during the outage, with an ack that it could not send.
        began, before = time.monotonic(), set(soak.fleet.python)
        soak.target.server.kill()
        soak.pause(soak.random.choice(soak.plan.outages))
        soak.traffic.close()  # One that retried into the new server might send a message twice.
        soak.target.server.start()
        for worker in before.union(soak.fleet.python):
            soak.accounts.strike(Blow("restart", worker, Span(began, time.monotonic())))


def fill(soak):
    """Keep the store full, against the acks that make room, until a producer has been refused."""
    inodes, refusals = soak.random.random() < 0.5, soak.traffic.refusals

    def was_refused():
        soak.target.fill(inodes)
        if not soak.traffic.producers:
            soak.traffic.start()
        return soak.traffic.refusals > refusals

    spares_php = "kill_php" not in soak.target.faults
    with (
        _without_php_workers(soak) if spares_php else contextlib.nullcontext(),
        _with_failing_producers(soak),
    ):
        soak.wait(was_refused)
        soak.target.empty()


def garble(soak):
    for queue in soak.target.queues_for_bad_bodies:
        mark = b"%d" % len(soak.bad_bodies)  # Equal bodies would collapse in a Redis set.
        for body in (
            b" " * len(soak.bad_bodies),
            b'{"message":{"id":"bad' + mark,
            b'{"message":{"id":"bad%b"}}' % mark,
            b"[" * 5000 + mark,
            b"\xff" + soak.random.randbytes(40),
        ):
            soak.target.put(queue, body)
            soak.bad_bodies.append(body)


def _busy_worker(soak, spare=None):
    def busy():
        at_work = set(soak.fleet.busy.values())
        return [
            each for each in soak.fleet.python if each.is_serving and each in at_work and each is not spare
        ]

    worker = soak.random.choice(soak.wait(busy))
    _hesitate(soak)
    return worker


def _hesitate(soak):
    """A busy process is usually asleep in a slow message. This lets some faults land anywhere."""
    time.sleep(max(0, soak.random.uniform(-0.2, 0.2)))


def _freeze_php(soak, kind):
    def handled():
        return {each: each.handled for each in soak.fleet.php if each.is_serving}

    before = handled()
    worker = soak.wait(lambda: [each for each, count in handled().items() if count > before.get(each, 0)])[0]
    worker.signal_group(signal.SIGSTOP)
    os.waitid(os.P_PID, worker.pid, os.WSTOPPED)
    soak.fleet.read()
    soak.accounts.strike(Blow(kind, worker, Span(worker.handled, worker.handled)))
    return worker


def _sending_producer(soak):
    producer = soak.traffic.start()
    while producer.running and not producer.log:
        time.sleep(0.001)  # Faster than the soak's own pace: a batch takes milliseconds.
    return producer


@contextlib.contextmanager
def _without_php_workers(soak):
    fleet = soak.fleet
    soak.wait(lambda: all(each.is_serving for each in fleet.php))
    wanted, fleet.php_wanted = fleet.php_wanted, 0
    for worker in fleet.php:
        worker.terminate()
    soak.wait(lambda: not fleet.php)
    yield
    fleet.php_wanted = wanted


@contextlib.contextmanager
def _with_failing_producers(soak):
    soak.traffic.is_open, soak.traffic.may_fail = False, True
    yield
    soak.wait(lambda: not soak.traffic.producers)
    soak.traffic.is_open, soak.traffic.may_fail = True, False
