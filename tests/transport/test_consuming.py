import threading
import time
from datetime import datetime, timedelta, timezone

import pytest
from kombu import Consumer, Queue

from kombu_hermes import Emitter, StoreError, StoreUnavailable, UnknownPriority
from kombu_hermes.stores.values import Item, State
from tests.support.waiting import wait_until
from tests.transport.helpers import Inbox, bodies, both_stores, publish, take_all

TABLE = {110: "high", 100: "low"}


@both_stores
def test_private_priorities_go_higher_first_and_stop_at_9(connect, url):
    connection = connect(url)
    for priority in (None, 3, 9, 200, 1):
        publish(connection, [priority], priority=priority)
    messages = take_all(connection)
    assert [each.payload for each in messages] == [[9], [200], [3], [1], [None]]
    assert [each.delivery_info["priority"] for each in messages] == [9, 200, 3, 1, 0]


@both_stores
def test_a_priority_picks_among_shared_queues_which_are_taken_strictly(connect, url):
    connection = connect(url, priorities=TABLE)
    for priority in (None, 0, 5, 110):
        publish(connection, [priority], "low", priority=priority)
    with pytest.raises(UnknownPriority, match="Unknown priority 999"):
        publish(connection, [], "low", priority=999)
    inbox = Inbox(connection, "low", "high")
    assert inbox.wait_for(4) == [[110], [None], [0], [5]]
    assert [each.delivery_info["priority"] for each in inbox] == [110, 100, 100, 100]


@both_stores
def test_a_busy_queue_does_not_starve_another(connect, url):
    connection = connect(url)
    for _ in range(50):
        publish(connection, ["busy"], "hermes")
    publish(connection, "quiet")
    inbox = Inbox(connection, "hermes", "work", prefetch_count=4)
    for count in range(1, 9):
        inbox.wait_for(count)
        inbox[-1].ack()
    assert "quiet" in inbox.wait_for(8)


@both_stores
def test_among_many_queues_the_empty_ones_are_left_alone_and_each_is_still_heard(connect, url, monkeypatch):
    connection, names = connect(url), [f"queue-{number}" for number in range(40)]
    inbox = Inbox(connection, *names, prefetch_count=1)
    assert inbox.gets_nothing()
    store, asked = connection.connection.store, []
    claim = store.claim
    monkeypatch.setattr(store, "claim", lambda queues, limit: asked.append(queues) or claim(queues, limit))

    for count, name in enumerate(reversed(names), 1):
        publish(connect(url), name, name)
        inbox.wait_for(count)
        inbox[-1].ack()
    assert len(asked) < len(names) ** 2 / 4

    for name in names * 2:
        publish(connection, name, name)
    for count in range(len(names) + 1, 2 * len(names) + 1):
        inbox.wait_for(count)
        inbox[-1].ack()
    assert sorted(each.payload for each in inbox) == sorted(names * 2)


@both_stores
def test_a_full_prefetch_waits_for_an_ack_from_another_thread(connect, url):
    for number in range(3):
        publish(connect(url), number)
    inbox = Inbox(connect(url, polling_interval=100), "work", prefetch_count=2)
    inbox.wait_for(2)
    assert inbox.gets_nothing()
    threading.Timer(0.02, inbox[0].ack).start()
    assert inbox.wait_for(3) == [0, 1, 2]


@both_stores
def test_requeue_and_close_redeliver_and_reject_goes_to_failed(connect, url, open_broker):
    for body in ("acked", "requeued", "rejected", "unsettled", "undelivered"):
        publish(connect(url), body)
    inbox = Inbox(connect(url), "work")
    inbox.wait_for(4)
    inbox[0].ack()
    inbox[1].requeue()
    inbox[2].reject()
    inbox.connection.release()
    again = {each.payload: each.delivery_info["redelivered"] for each in take_all(connect(url))}
    assert again.keys() == {"requeued", "unsettled", "undelivered"}
    assert again["requeued"] and again["unsettled"]
    [failed] = open_broker(url).browser.scan("work", State.FAILED)
    assert (failed.body, failed.failure.reason) == (inbox[2].raw, "Rejected without requeue")


@both_stores
def test_a_delayed_task_waits_in_the_store_and_wakes_the_consumer(connect, url, open_broker):
    inbox = Inbox(connect(url, polling_interval=100), "work")
    for id, seconds in (("late", 1000), ("soon", 0.2)):
        eta = datetime.now(timezone.utc) + timedelta(seconds=seconds)
        publish(connect(url), [[id], {}, {}], headers={"task": "t", "id": id, "eta": eta.isoformat()})
    assert inbox.wait_for(1) == [[["soon"], {}, {}]]
    assert datetime.now(timezone.utc) >= eta - timedelta(milliseconds=1)
    assert open_broker(url).store.counts("work").delayed == 1


@both_stores
def test_what_cannot_be_read_goes_to_failed_unseen_and_unlogged(connect, url, open_broker, caplog):
    store = open_broker(url).store
    envelope = b'{"message":{"id":"i","type":"t","created":1,"payload":["secret"]},"kombu":%b}'
    extensions = [b'{"v":1,"shape":"new"}', b'{"v":1,"shape":"both"}', b'{"v":1,"shape":"call","route":1}']
    bad = [b"secret", *(envelope % extension for extension in extensions)]
    for body in bad:
        store.put("work", Item(body, 1))
    publish(connect(url), "good")
    assert Inbox(connect(url), "work").wait_for(1) == ["good"]
    assert {each.body for each in store.browser.scan("work", State.FAILED)} == set(bad)
    assert "sha256" in caplog.text and "secret" not in caplog.text


def test_a_php_payload_is_the_body_as_it_stands(connect, disk_url):
    payload = {"__type__": "decimal", "__value__": "1.5"}
    sent = Emitter(disk_url).emit("price", payload)
    [message] = take_all(connect(disk_url), "hermes")
    assert (message.payload, message.headers["type"], message.headers["id"]) == (payload, "price", sent.id)


def refuse(monkeypatch, connection, method, error):
    def refusal(*_):
        raise error

    monkeypatch.setattr(type(connection.connection.store), method, refusal)


def test_an_ack_that_the_store_misses_is_sent_again(connect, disk_url, monkeypatch):
    connection = connect(disk_url)
    publish(connection, 1)
    inbox = Inbox(connection, "work")
    inbox.wait_for(1)
    with monkeypatch.context() as patch:
        refuse(patch, connection, "ack", StoreUnavailable("down"))
        inbox[0].ack()
        assert connection.connection.store.counts("work").in_flight == 1
    wait_until(lambda: connection.connection.store.counts("work").in_flight == 0)
    assert bodies(connection) == []


def test_a_message_that_cannot_go_to_failed_frees_its_place_and_returns(connect, disk_url, monkeypatch):
    connection = connect(disk_url, visibility_timeout=1)
    publish(connection, "bad")
    publish(connection, "good")
    refuse(monkeypatch, connection, "fail", StoreError("no right"))
    inbox = Inbox(connection, "work", prefetch_count=1)
    inbox.wait_for(1)
    inbox[0].reject()
    inbox.wait_for(2)
    inbox[1].ack()
    assert inbox.wait_for(3) == ["bad", "good", "bad"]


@both_stores
def test_a_command_that_was_sent_before_a_task_is_heard_first(connect, url):
    sender, receiver, heard = connect(url), connect(url), []
    for name, no_ack in [("tasks", False), ("commands", True)]:
        queues = [Queue(name)]
        Consumer(
            receiver.channel(), queues, no_ack=no_ack, on_message=lambda each: heard.append(each.payload)
        ).consume()
    for _ in range(2):
        with pytest.raises(TimeoutError):
            receiver.drain_events(timeout=0.05)
        publish(sender, "revoke", "commands")
        publish(sender, "task", "tasks")
        time.sleep(0.05)  # Redis tells of each on another connection.
        receiver.drain_events(timeout=5), receiver.drain_events(timeout=5)
    assert heard == ["revoke", "task"] * 2
