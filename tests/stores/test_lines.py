"""What limits need of a store: records that can be swapped, and lines in which messages wait."""

import threading
import time

import pytest

from kombu_hermes.stores.values import Copy, Item, State
from tests.store_fixtures import each_backend
from tests.stores.test_contract import PRIORITIES, counts_of, look, numbers, put, take

pytestmark = each_backend("lines")
both_kinds = pytest.mark.parametrize("queue", ["normal", "private"])
LINE, OTHER = "a" * 32, "b" * 32


@pytest.fixture
def connect(url, open_broker):
    return lambda **options: open_broker(url, priorities=PRIORITIES, **options)


@pytest.fixture
def broker(connect):
    return connect()


def block(broker, queue, number, order, line=LINE, lane=0):
    put(broker, queue, number, lane)
    [claim] = take(broker, queue)
    broker.store.lines.block(claim, line, order)
    return claim


def test_swaps_from_many_threads_lose_no_change(connect):
    def add_twenty(records):
        for _ in range(20):
            while not records.swap("t", "k", old := records.get("t", "k"), str(int(old or 0) + 1)):
                pass

    threads = [threading.Thread(target=add_twenty, args=[connect().records]) for _ in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()

    records = connect().records
    assert not records.swap("t", "k", None, "") and not records.swap("t", "k", "79", None)
    assert records.swap("t", "k", "80", None) and records.all("t") == {}


@both_kinds
@pytest.mark.parametrize("verb", ["ack", "release"])
def test_a_mark_is_held_exactly_as_long_as_its_claim(broker, connect, queue, verb):
    put(broker, queue)
    [claim] = take(broker, queue)
    mark, lines = broker.store.lines.mark(claim), connect().store.lines
    assert broker.store.renew([claim]) == []
    assert lines.is_held(queue, mark) and broker.store.lines.mark(claim) == mark

    getattr(broker.store, verb)(claim)
    again = look(broker, queue)

    assert not lines.is_held(queue, mark)
    assert mark not in map(broker.store.lines.mark, again)


@both_kinds
def test_blocked_messages_leave_by_their_order_ahead_of_newer_ones(broker, queue):
    lines, start = broker.store.lines, round(time.time()) - 100
    for number in (2, 0, 1):
        block(broker, queue, number, start + number + 0.000001)
    block(broker, queue, 7, start - 1, OTHER)
    assert look(broker, queue) == []
    assert (broker.store.counts(queue).blocked, counts_of(broker, queue)) == (4, (0, 0, 0, 0))
    assert (sorted(lines.names(queue)), lines.length(queue, LINE)) == ([LINE, OTHER], 3)
    for _ in range(20):
        put(broker, queue, 9)

    for number in range(3):
        assert lines.first(queue, LINE) == pytest.approx(start + number + 0.000001, abs=5e-7)
        assert lines.first(queue, LINE) == lines.unblock(queue, LINE)
        [claim] = take(broker, queue)
        assert (numbers(broker, [claim]), claim.redelivered, claim.crashes) == ([number], False, 0)

    assert (lines.first(queue, LINE), lines.unblock(queue, LINE), lines.names(queue)) == (None, None, [OTHER])


@both_kinds
def test_a_claim_that_was_settled_blocks_nothing(broker, queue):
    claim = block(broker, queue, 0, 1.0)
    broker.store.lines.block(claim, OTHER, 1.0)
    assert broker.store.lines.names(queue) == [LINE]


@both_kinds
def test_waiting_keeps_the_count_of_crashes(broker, queue):
    put(broker, queue)
    broker.store.release(take(broker, queue)[0], crashed=True)
    broker.store.lines.block(take(broker, queue)[0], LINE, 1.0)
    broker.store.lines.unblock(queue, LINE)
    [claim] = take(broker, queue)
    assert claim.crashes == 1

    item = Item(claim.body, time.time(), time.time() + 0.05, portable=False)
    broker.store.replace(claim, [Copy(item, crashes=claim.crashes)])

    assert take(broker, queue)[0].crashes == 1


@both_kinds
def test_blocked_messages_can_be_seen_removed_and_purged(broker, queue):
    for number in range(3):
        block(broker, queue, number, 1.0 + number, [LINE, OTHER][number % 2], lane=3 * (queue == "private"))
    blocked = sorted(broker.browser.scan(queue, State.BLOCKED), key=lambda each: numbers(broker, [each]))
    assert numbers(broker, blocked) == [0, 1, 2]
    assert {(each.state, each.lane) for each in blocked} == {(State.BLOCKED, 3 * (queue == "private"))}
    assert queue in broker.store.queues()

    assert broker.browser.remove(blocked[0]) and not broker.browser.remove(blocked[0])
    assert broker.store.lines.first(queue, LINE) == 3.0
    assert broker.store.purge(queue) == 2
    assert (broker.store.lines.names(queue), broker.store.counts(queue).blocked) == ([], 0)


def test_a_scan_for_the_unseen_gives_each_message_once_and_forgets_those_that_left(broker):
    seen = set()
    put(broker, "normal", 1)
    assert numbers(broker, broker.browser.scan_unseen("normal", seen)) == [1]
    broker.store.ack(take(broker, "normal")[0])
    put(broker, "normal", 2)
    assert numbers(broker, broker.browser.scan_unseen("normal", seen)) == [2]
    assert (list(broker.browser.scan_unseen("normal", seen)), len(seen)) == ([], 1)
