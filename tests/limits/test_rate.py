import itertools
import math
import time

import pytest

from celery_hermes.limits import turns
from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend

on_disk = each_backend("lines", only=("disk",))

APP = """
@limited(Rate("{rate}", key="{{account}}"), name="call")
def call(account):
    note([account, time.time()])

@app.task(name="other")
def other():
    note(["other", time.time()])
"""


@each_backend("lines", quick=("disk", "laravel"))
def test_starts_are_spaced_across_workers_with_no_burst(project, write_app):
    write_app(APP.format(rate="10/s"))
    client = project.client()
    for worker in [project.worker(wait=False) for _ in range(2)]:
        worker.wait_for_log(" ready.")
    for _ in range(21):
        client.send_task("call", ["a"])
    starts = sorted(moment for _, moment in project.wait_for_notes(21))
    # A busy machine can delay a start after its turn, but nothing can bring one forward.
    assert starts[-1] - starts[0] > 1.7
    assert all(later - earlier > 0.6 for earlier, later in zip(starts, starts[10:], strict=False))


@each_backend("lines", only=("disk", "redis"), quick=("redis",))
def test_each_waits_in_the_store_for_its_own_turn_through_a_restart(project, write_app, broker):
    write_app(APP.format(rate="1/h"))
    client = project.client()
    worker = project.worker()
    for name, args in [*[("call", ["a"])] * 4, ("call", ["b"]), ("other", [])]:
        client.send_task(name, args)
    assert [name for name, _ in project.wait_for_notes(3)] == ["a", "b", "other"]
    worker.stop()
    project.worker()
    client.send_task("call", ["a"])
    project.wait_until(lambda: broker.store.counts("celery").delayed == 4)
    dues = sorted(each.due for each in broker.browser.scan("celery", State.DELAYED))
    assert [round(b - a, -1) for a, b in itertools.pairwise([project.notes()[0][1], *dues])] == [3600] * 4


@on_disk
def test_a_quiet_time_saves_up_no_turns_and_each_message_is_put_off_once(broker, monkeypatch):
    records, pace, clock = broker.records, turns.Pace("key", 0.1), [1000.0]
    monkeypatch.setattr(records, "now", lambda: clock[0])

    def arrive(id):
        return turns.wait_until(records, [pace], str(id), math.inf, lambda: 20)

    for start in (1000, 5000):
        clock[0] = start
        first, *booked = map(arrive, range(20))
        assert first is None and booked == pytest.approx([start + id / 10 for id in range(1, 20)])
        for id, turn in enumerate(booked, 1):
            clock[0] = turn + 0.01
            assert arrive(id) is None


@on_disk
def test_a_task_and_a_handler_share_a_rate_by_name(project, write_app, broker):
    write_app("""
        @limited(Rate("1/h", name="billing"), name="task")
        def task():
            note("task")

        Hermes(app).handler("handler", limits=[Rate("1/h", name="billing")])(lambda message: note("handler"))
    """)
    client = project.client()
    for name in ("task", "handler"):
        client.send_task(name)
    project.worker()
    project.wait_until(lambda: counts_of(broker) == (0, 1, 0))
    assert project.notes() == ["task"]


@on_disk
def test_a_purge_gives_back_the_turns_that_its_messages_had_booked(project, write_app, broker):
    write_app(APP.format(rate="2/s"))
    client = project.client()
    project.worker()
    for _ in range(200):
        client.send_task("call", ["a"])
    project.wait_until(lambda: (counts := broker.store.counts("celery")).delayed > 100 and not counts.ready)
    client.control.purge()
    before = len(project.notes())
    for _ in range(3):
        client.send_task("call", ["a"])
    project.wait_for_notes(before + 3)


@on_disk
def test_a_message_that_would_expire_first_or_was_revoked_books_no_turn(project, write_app, broker):
    write_app(APP.format(rate="1/h"))
    client = project.client()
    client.send_task("call", ["a"])
    client.control.revoke(client.send_task("call", ["a"]).id)
    client.send_task("call", ["a"], expires=0.01)
    client.send_task("call", ["a"], expires=600)
    client.send_task("call", ["a"])
    project.worker()
    [(_, started)] = project.wait_for_notes(1)
    project.wait_until(lambda: counts_of(broker) == (0, 2, 0), explain=lambda: counts_of(broker))
    expiry, turn = sorted(each.due - started for each in broker.browser.scan("celery", State.DELAYED))
    assert expiry <= 600 and round(turn, -2) == 3600


@on_disk
def test_of_two_rates_neither_spends_a_turn_on_a_message_that_the_other_holds_up(project, write_app):
    write_app("""
        @limited(Rate("4/s"), Rate("1/h", key="{account}"), name="call")
        def call(account):
            note(account)
    """)
    client = project.client()
    for account in ["hot"] * 200 + ["b", "c", "d"]:
        client.send_task("call", [account])
    project.worker()
    assert sorted(project.wait_for_notes(4, timeout=20)) == ["b", "c", "d", "hot"]


def counts_of(broker):
    counts = broker.store.counts("celery")
    return counts.ready, counts.delayed, counts.in_flight


def test_a_message_that_a_quick_rate_holds_up_keeps_its_turn_at_the_slow_one(disk_url, open_broker):
    records, shared = open_broker(disk_url).records, turns.Pace("shared", 0.5)

    def wait_until(id):
        return turns.wait_until(records, [turns.Pace(id, 3600), shared], id, math.inf, lambda: 0)

    assert wait_until("first") is None
    if turn := wait_until("second"):  # None only if this process stood still meanwhile.
        time.sleep(max(turn - time.time(), 0))
        assert wait_until("second") is None
    assert wait_until("second") > time.time() + 3000
