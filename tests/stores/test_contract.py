"""What every store promises."""

import dataclasses
import os
import select
import threading
import time

import pytest

from kombu_hermes import Message
from kombu_hermes.stores.values import TRANSIENT_PREFIX, Copy, Failure, State
from tests.store_fixtures import each_backend
from tests.support.processes import IS_WINE, needs_fork
from tests.support.waiting import wait_until

PRIORITIES = {110: "high", 100: "normal"}
ODD_NAMES = ["../escape", "a/b", "worker@host.pidbox", "späť {x} *", "x" * 300]


@pytest.fixture
def connect(url, open_broker):
    return lambda **options: open_broker(url, priorities=PRIORITIES, **options)


@pytest.fixture
def broker(connect):
    return connect()


def put(broker, queue, number=0, lane=0, delay=None):
    message = Message("job", {"n": number}, execute_at=delay and time.time() + delay)
    item = broker.pack(queue, message)
    item.lane = lane
    broker.store.put(queue, item)
    return item.body


def look(broker, *queues, limit=10):
    broker.store.maintain(queues)
    return broker.store.claim(queues, limit, fresh=True)


def take(broker, *queues, count=1):
    claims = []
    wait_until(
        lambda: claims.extend(look(broker, *queues, limit=count - len(claims))) or len(claims) == count
    )
    return claims


def numbers(broker, claims):
    return [broker.unpack(claim).message.payload["n"] for claim in claims]


def counts_of(broker, queue):
    counts = broker.store.counts(queue)
    return counts.ready, counts.delayed, counts.in_flight, counts.failed


@each_backend()
@pytest.mark.parametrize("queue", ["normal", "private"])
def test_a_message_is_claimed_once_and_gone_after_its_ack(broker, connect, backend, queue):
    body = put(broker, queue)
    [claim] = take(broker, queue)
    assert (claim.queue, claim.body, claim.crashes, claim.redelivered) == (queue, body, 0, False)
    assert look(connect() if backend.has("exclusive") else broker, queue) == []
    broker.store.ack(claim)
    wait_until(lambda: counts_of(broker, queue) == (0, 0, 0, 0))


@each_backend()
def test_a_released_message_returns_and_only_crashes_are_counted(broker):
    put(broker, "normal", 7)
    [claim] = take(broker, "normal")
    broker.store.release(claim, crashed=True)
    [claim] = take(broker, "normal")
    assert (claim.crashes, claim.redelivered) == (1, True)
    broker.store.release(claim)
    [claim] = take(broker, "normal")
    assert (claim.crashes, claim.redelivered, numbers(broker, [claim])) == (1, True, [7])


@each_backend()
def test_failed_messages_are_counted_and_not_delivered(broker):
    put(broker, "normal")
    broker.store.fail(take(broker, "normal")[0], Failure("why"))
    broker.store.put_failed("normal", broker.pack("normal", Message("job")), Failure("why"))
    wait_until(lambda: counts_of(broker, "normal") == (0, 0, 0, 2))
    assert look(broker, "normal") == []


@each_backend()
def test_forwarding_moves_the_same_bytes(broker):
    body = put(broker, "normal")
    broker.store.forward(take(broker, "normal")[0], "php")
    assert take(broker, "php")[0].body == body
    wait_until(lambda: counts_of(broker, "normal") == (0, 0, 0, 0))


@each_backend()
@pytest.mark.parametrize("queue", ["high", "private"])
def test_a_delayed_message_waits_in_the_store_and_keeps_its_queue(broker, queue):
    put(broker, queue, 1, delay=3600)
    put(broker, queue, 2, delay=1)
    [claim] = take(broker, queue)
    assert numbers(broker, [claim]) == [2]
    assert time.time() >= int(broker.unpack(claim).message.created + 1)
    assert look(broker, queue) == []


@each_backend("exact")
def test_purge_takes_ready_and_delayed_messages_only(broker):
    for number in range(3):
        put(broker, "normal", number)
    put(broker, "normal", delay=3600)
    broker.store.fail(take(broker, "normal", count=2)[0], Failure("why"))
    assert counts_of(broker, "normal") == (1, 1, 1, 1)
    assert broker.store.purge("normal") == 2
    assert counts_of(broker, "normal") == (0, 0, 1, 1)


@each_backend("deletes")
def test_queues_are_declared_found_and_deleted(broker):
    assert not broker.store.exists("private")
    broker.store.declare("private")
    put(broker, "private")
    assert broker.store.exists("private")
    broker.store.delete("private")
    broker.store.delete("private")
    assert not broker.store.exists("private")


@each_backend("ordered")
def test_messages_come_in_the_order_sent(broker):
    for number in range(20):
        put(broker, "normal", number)
    assert numbers(broker, take(broker, "normal", count=20)) == list(range(20))


@each_backend("strict")
def test_queues_are_taken_strictly_in_the_order_given(broker):
    for number, queue in [(100, "normal"), (110, "high")] * 3:
        put(broker, queue, number)
    assert numbers(broker, take(broker, "high", "normal", count=6)) == [110] * 3 + [100] * 3


@each_backend("lanes")
def test_higher_lanes_come_first_and_a_release_keeps_the_lane(broker):
    for lane in (0, 9, 3):
        put(broker, "private", lane, lane=lane)
    broker.store.release(take(broker, "private")[0])
    assert numbers(broker, take(broker, "private", count=3)) == [9, 3, 0]


@each_backend("leases")
def test_a_lapsed_claim_returns_and_its_old_holder_settles_nothing(connect):
    slow, other = connect(visibility_timeout=1), connect(visibility_timeout=1)
    put(slow, "normal")
    [lapsed] = take(slow, "normal")
    [claim] = take(other, "normal")
    assert (claim.crashes, claim.redelivered) == (1, True)
    if other.store.browser:
        assert slow.store.renew([lapsed]) == [lapsed]
        slow.store.ack(lapsed)
        slow.store.release(lapsed)
        slow.store.fail(lapsed, Failure("late"))
        assert counts_of(other, "normal") == (0, 0, 1, 0)


@each_backend("leases")
def test_a_renewed_claim_outlives_the_timeout(connect):
    holder, other = connect(visibility_timeout=1), connect(visibility_timeout=1)
    assert not look(other, "normal")  # Its first call loads boto3's client, which can outlast the lease.
    put(holder, "normal")
    claims = take(holder, "normal")
    end = time.monotonic() + 2.2
    wait_until(lambda: holder.store.renew(claims) or look(other, "normal") or time.monotonic() > end)
    assert time.monotonic() > end
    holder.store.ack(claims[0])
    wait_until(lambda: counts_of(holder, "normal") == (0, 0, 0, 0))


@each_backend("exclusive")
def test_competing_consumers_take_each_message_once(broker, connect):
    bodies = [put(broker, "normal", number) for number in range(60)]
    taken = []

    def drain(consumer):
        deadline = time.monotonic() + 30
        while len(taken) < len(bodies) and time.monotonic() < deadline:
            for claim in look(consumer, "normal", limit=5):
                taken.append(claim.body)
                consumer.store.ack(claim)

    threads = [threading.Thread(target=drain, args=[connect()]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(taken) == sorted(bodies)


@each_backend()
@needs_fork
def test_a_forked_child_can_put_and_close_without_harm(broker):
    put(broker, "normal", 1)
    [held] = take(broker, "normal")
    if (child := os.fork()) == 0:
        try:
            put(broker, "normal", 2)
            broker.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    [claim] = take(broker, "normal")
    assert numbers(broker, [claim]) == [2]
    assert look(broker, "normal") == []
    broker.store.ack(held)
    broker.store.ack(claim)
    wait_until(lambda: counts_of(broker, "normal") == (0, 0, 0, 0))


@each_backend("records")
@pytest.mark.skipif(IS_WINE, reason="tests/windows has the case that Wine can show")
def test_a_watcher_is_woken_by_another_clients_message(broker, connect):
    store = broker.store
    store.watch("normal")
    store.refresh()
    assert store.claim(["normal"], 1) == []
    body = put(connect(), "normal")
    assert select.select([store.fileno()], [], [], 10)[0]
    store.refresh()
    assert store.empty_until().get("normal", 0) <= time.monotonic()
    assert [claim.body for claim in store.claim(["normal"], 1)] == [body]


@each_backend("records")
def test_any_text_names_a_queue_of_its_own(broker):
    names = [*ODD_NAMES, TRANSIENT_PREFIX + "reply"]
    for number, name in enumerate(names):
        put(broker, name, number)
    assert set(ODD_NAMES) <= set(broker.store.queues())
    assert names[-1] not in broker.store.queues()
    assert [numbers(broker, look(broker, name)) for name in names] == [[n] for n in range(len(names))]


@each_backend("records")
def test_records_are_shared_between_stores(broker, connect):
    ours, theirs = broker.records, connect().records
    for name in ODD_NAMES:
        ours.set(name, name, "old")
        ours.set(name, name, "new")
        assert (theirs.get(name, name), theirs.all(name)) == ("new", {name: "new"})
        theirs.delete(name, name)
        assert (ours.get(name, name), ours.all(name)) == (None, {})
    assert ours.now() == pytest.approx(time.time(), abs=60)


@each_backend("browser")
def test_a_scan_finds_each_state_and_changes_nothing(broker):
    failed = put(broker, "normal", 1)
    broker.store.fail(take(broker, "normal")[0], Failure("why", "where"))
    put(broker, "normal", 2)
    take(broker, "normal")
    put(broker, "normal", 3, delay=3600)
    put(broker, "normal", 4)
    found = {state: list(broker.browser.scan("normal", state)) for state in State}
    assert {state: numbers(broker, each) for state, each in found.items()} == {
        State.FAILED: [1],
        State.IN_FLIGHT: [2],
        State.DELAYED: [3],
        State.READY: [4],
        State.BLOCKED: [],
    }
    [stored] = found[State.FAILED]
    assert (stored.body, stored.failure.reason, stored.failure.traceback) == (failed, "why", "where")
    assert found[State.DELAYED][0].due == pytest.approx(time.time() + 3600, abs=60)
    assert counts_of(broker, "normal") == (1, 1, 1, 1)


@each_backend("browser")
def test_browsed_messages_are_revived_seized_and_removed_once(broker):
    browser = broker.browser
    put(broker, "high", 1)
    broker.store.release(take(broker, "high")[0], crashed=True)
    broker.store.fail(take(broker, "high")[0], Failure("why"))
    put(broker, "high", 2, delay=3600)
    for state in (State.FAILED, State.DELAYED):
        [stored] = browser.scan("high", state)
        assert (browser.revive(stored), browser.revive(stored)) == (True, False)
    first, second = sorted(browser.scan("high", State.READY), key=lambda each: numbers(broker, [each]))
    claim = browser.seize(first)
    assert (numbers(broker, [claim]), claim.crashes) == ([1], 0)
    assert (browser.seize(first), browser.remove(first)) == (None, False)
    assert (browser.remove(second), browser.remove(second)) == (True, False)
    assert counts_of(broker, "high") == (0, 0, 1, 0)


@each_backend("signal")
def test_the_shutdown_signal_stops_only_workers_that_began_before_it(broker):
    signal = broker.shutdown_signal()
    earlier = signal.watch(time.time() - 2)
    assert not earlier()
    signal.send()
    wait_until(earlier)
    assert not signal.watch(time.time() + 0.001)()


def copies(broker, queue):
    later = time.time() + 1000
    return [
        Copy(broker.pack(queue, Message("job", {"n": 1}))),
        Copy(
            dataclasses.replace(
                broker.pack(queue, Message("job", {"n": 2}, execute_at=later)), portable=False
            )
        ),
        Copy(broker.pack(queue, Message("job", {"n": 3})), Failure("why")),
    ]


@each_backend()
@pytest.mark.parametrize("queue", ["normal", "private"])
def test_copies_take_a_claims_place_once(broker, queue):
    put(broker, queue)
    [claim] = take(broker, queue)

    for _ in range(2):
        broker.store.replace(claim, copies(broker, queue))

    wait_until(lambda: counts_of(broker, queue) == (1, 1, 0, 1))
    assert numbers(broker, take(broker, queue)) == [1]


@each_backend("leases")
@pytest.mark.parametrize("queue", ["normal", "private"])
def test_a_claim_that_was_lost_is_replaced_by_nothing(connect, queue):
    first, second = connect(visibility_timeout=1), connect(visibility_timeout=1)
    put(first, queue)
    [lost] = take(first, queue)
    [rescued] = take(second, queue)

    first.store.replace(lost, copies(first, queue))

    second.store.ack(rescued)
    wait_until(lambda: counts_of(first, queue) == (0, 0, 0, 0))


@each_backend()
def test_a_batch_stores_each_item_in_its_queue_and_says_so(broker):
    queues = ["normal", "private"] * 15
    entries = [(queue, broker.pack(queue, Message("job", {"n": n}))) for n, queue in enumerate(queues)]
    entries.append(("normal", broker.pack("normal", Message("job", execute_at=time.time() + 600))))
    stored = []

    broker.store.put_many(entries, stored.append)

    assert sorted(stored) == list(range(31))
    assert sorted(numbers(broker, take(broker, "normal", count=15))) == list(range(0, 30, 2))
    assert sorted(numbers(broker, take(broker, "private", count=15))) == list(range(1, 30, 2))
    assert look(broker, "normal") == []
