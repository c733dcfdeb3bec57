"""The verdict itself: a check that excused too much would prove nothing."""

import pytest

from celery_hermes.beat.ticks import tick_id
from tests.soak.accounts import Accounts, Blow, Run, Span
from tests.soak.gauges import Gauges
from tests.soak.ticks import TICK, Ticks


def run(accounts, id, worker, start, retries=0):
    """The worker holds the message for ten seconds, and its child runs it."""
    accounts.accepted.add(id)
    accounts.hold(id, worker, Span(start, start + 10))
    accounts.start(id, Run(worker, f"child of {worker}", retries, start + 1))
    accounts.end(id, retries)


@pytest.mark.parametrize(
    ("blow", "explains"),
    [
        (Blow("kill", "a", Span(5, 5)), True),
        (Blow("stall", "a", Span(-5, 1)), True),
        (Blow("kill_child", "a", Span(5, 5), "child of a"), True),
        (Blow("kill", "a", Span(11, 11)), False),
        (Blow("stall", "a", Span(-5, -1)), False),
        (Blow("kill", "another worker", Span(5, 5)), False),
        (Blow("kill_child", "a", Span(5, 5), "another child"), False),
    ],
)
def test_only_a_fault_that_hit_the_holder_explains_a_repeat(blow, explains):
    accounts = Accounts()
    run(accounts, "m", "a", 0)
    run(accounts, "m", "b", 20)
    accounts.strike(blow)
    assert list(accounts.verdict().unexplained) == ([] if explains else ["m"])


def test_one_fault_explains_one_repeat():
    accounts = Accounts()
    for start in (0, 20, 40):
        run(accounts, "m", "a", start)
    accounts.strike(Blow("stall", "a", Span(5, 8)))
    assert list(accounts.verdict().unexplained) == ["m"]


def test_a_killed_child_does_not_explain_what_it_ran_earlier():
    accounts = Accounts()
    run(accounts, "earlier", "a", 0)
    run(accounts, "last", "a", 2)
    run(accounts, "earlier", "b", 20)
    accounts.strike(Blow("kill_child", "a", Span(5, 5), "child of a"))
    assert list(accounts.verdict().unexplained) == ["earlier"]


@pytest.mark.parametrize(("retries", "lost", "unexplained"), [(0, ["m"], []), (1, [], []), (2, [], ["m"])])
def test_a_try_that_throws_has_one_retry(retries, lost, unexplained):
    accounts = Accounts()
    accounts.flaky.add("m")
    run(accounts, "m", "a", 0)
    for _ in range(retries):
        run(accounts, "m", "b", 20, retries=1)
    verdict = accounts.verdict()
    assert (verdict.lost, list(verdict.unexplained)) == (lost, unexplained)


def test_a_refused_message_must_not_run():
    accounts = Accounts()
    for id in ("refused", "in doubt"):
        run(accounts, id, "a", 0)
    accounts.accepted, accounts.in_doubt = set(), {"in doubt"}
    assert accounts.verdict().never_accepted == ["refused"]


def test_a_slow_leak_shows_and_warming_up_does_not():
    gauges = Gauges()
    gauges.samples = [(min(30 + number * 2, 60), 20 + number // 10, 40) for number in range(100)]
    assert list(gauges.growing()) == ["descriptors"]


def test_only_a_fault_that_hit_one_of_them_explains_two_runs_of_one_key():
    accounts = Accounts()
    run(accounts, "m", "a", 0)
    run(accounts, "n", "b", 0)
    accounts.overlaps.append(["n", "m"])
    accounts.strike(Blow("stall", "another worker", Span(0, 5)))
    assert accounts.verdict().over_the_limit == [["n", "m"]]
    accounts.strike(Blow("stall", "a", Span(0, 5)))
    assert accounts.verdict().over_the_limit == []


def test_a_gap_among_the_ticks_is_found():
    ticks, ids = Ticks(), [tick_id("soak", "tick", number * TICK) for number in range(100, 103)]
    for id in (ids[0], ids[2], ids[2]):
        ticks.send(id, 102 * TICK)
        ticks.ran.add(id)
    assert (ticks.missed(), ticks.repeats()) == ([ids[1]], 1)
