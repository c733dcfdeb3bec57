import os
import sys

import pytest
from kombu import Exchange, Queue

from kombu_hermes.transport.consumer import upkeep
from kombu_hermes.transport.routing import transient
from tests.support.waiting import wait_until
from tests.transport.helpers import Inbox, bodies, both_stores, publish

NEWS = Exchange("news", "fanout")


@pytest.fixture
def traces(request, backend, directory):
    """All that the store holds, but for the directories that it keeps for good."""
    if backend.name == "disk":
        return lambda: [*directory.glob(".kombu/transient/*"), *directory.glob(".kombu/records/*")]
    return request.getfixturevalue("redis_client").keys


def listener(name="a@host/../b", **options):
    return Queue(name, NEWS, durable=False, **options)


@both_stores
def test_an_auto_delete_queue_goes_with_its_last_consumer(connect, url, traces):
    first, second = (Inbox(connect(url), listener(auto_delete=True)) for _ in range(2))
    first.consumer.cancel()
    publish(connect(url), 1, exchange="news")
    assert second.wait_for(1) == [1]
    assert traces()
    second.connection.release()
    publish(connect(url), 2, exchange="news")
    assert traces() == []


@both_stores
def test_a_durable_auto_delete_queue_goes_only_once_it_is_empty(connect, url, traces, monkeypatch):
    monkeypatch.setattr(transient, "UNUSED_SECONDS", -1.0)  # Nobody consumes in time.
    files = Queue("files", Exchange("files"), "files", auto_delete=True)
    first = Inbox(connect(url), files, prefetch_count=2)
    for number in range(3):
        publish(connect(url), number, "files", exchange="files")
    first.wait_for(2)
    first[0].ack()
    first.connection.release()
    publish(connect(url), 3, "files", exchange="files", declare=[files])

    second = Inbox(connect(url), files, no_ack=True)

    assert second.wait_for(3) == [1, 2, 3]
    second.connection.release()
    assert traces() == []


@both_stores
@pytest.mark.parametrize(
    ("name", "type"), [("a", "fanout"), ("a", "topic"), ("4b0e8f1c-0d5e-3c4a-9f6b-7a1c2d3e4f50", "direct")]
)
def test_one_listeners_queue_goes_with_its_messages_though_it_is_durable(connect, url, traces, name, type):
    inbox = Inbox(connect(url), Queue(name, Exchange("news", type), "key", auto_delete=True))
    publish(connect(url), 1, "key", exchange="news")
    inbox.connection.release()
    assert traces() == []


@both_stores
def test_an_exclusive_queue_goes_with_its_connection(connect, url, traces):
    owner = connect(url)
    listener(exclusive=True)(owner).declare()
    publish(connect(url), 1, exchange="news")
    assert traces()
    owner.release()
    assert traces() == []


@both_stores
def test_an_unused_queue_expires_when_somebody_publishes(connect, url, traces):
    connection = connect(url)
    listener(expires=0.1)(connection).declare()
    wait_until(lambda: publish(connection, 1, exchange="news") or not traces())


@both_stores
def test_a_consumer_keeps_its_queue_past_the_expiry(connect, url, monkeypatch):
    monkeypatch.setattr(transient, "_SHORTEST_LEASE", 1.0)
    monkeypatch.setattr(upkeep, "TICK_SECONDS", 0.05)
    inbox = Inbox(connect(url), listener(auto_delete=True, expires=1))
    producer = connect(url)
    listener("unused", expires=1.5)(producer).declare()
    wait_until(lambda: producer.connection.declarations.lifetime("unused") is None)
    publish(producer, 1, exchange="news")
    assert inbox.wait_for(1) == [1]


@both_stores
def test_any_consumer_collects_the_queue_of_a_killed_one(project, connect, url, traces, monkeypatch):
    source = f"""if True:
        import kombu, kombu_hermes.transport.routing.transient
        kombu_hermes.transport.routing.transient._SHORTEST_LEASE = 2
        connection = kombu.Connection({url!r})
        queue = kombu.Queue("mine", kombu.Exchange("news", "fanout"), auto_delete=True, expires=2)
        connection.Consumer(queue, callbacks=[print]).consume()
        connection.Producer().publish("unread", exchange="news")
        connection.drain_events()
        connection.drain_events()
    """
    owner = project.start(sys.executable, "-c", source)
    owner.wait_for_log("unread")
    owner.kill()
    assert traces()
    monkeypatch.setattr(upkeep, "SWEEP_SECONDS", 0.05)
    monkeypatch.setattr(upkeep, "TICK_SECONDS", 0.05)
    connect(url).default_channel.basic_consume("work", False, print, "tag")
    wait_until(lambda: not traces())


@both_stores
def test_a_script_that_never_closes_leaves_nothing(project, url, traces):
    source = f"""if True:
        import kombu, kombu_hermes
        connection = kombu.Connection({url!r})
        connection.Consumer(kombu.Queue("mine", kombu.Exchange("news"), auto_delete=True)).consume()
    """
    assert project.python("-c", source).stderr == ""
    assert traces() == []


@both_stores
def test_messages_expire_by_their_queue_or_by_themselves_but_tasks_do_not(connect, url):
    connection = connect(url)
    listener("brief", auto_delete=True, message_ttl=0.001)(connection).declare()
    Queue("work", message_ttl=0.001, expires=0.001)(connection).declare()  # Durable, so both are ignored.
    publish(connection, 1, "brief")
    publish(connection, 2, expiration=0.001)
    publish(connection, 3, expiration=1000)
    publish(connection, [[4], {}, {}], headers={"task": "t", "id": "i"}, expiration=0.001)
    clock = connection.connection.declarations.transient.now
    sent = clock()
    wait_until(lambda: clock() > sent + 0.002)
    assert bodies(connection, "brief") == []
    assert bodies(connection) == [3, [[4], {}, {}]]


def test_php_sees_none_of_it(connect, disk_url, directory):
    connection = connect(disk_url)
    listener(auto_delete=True)(connection).declare()
    publish(connection, 1, exchange="news")
    publish(connection, 1, "reply-to-a-client-that-has-gone", correlation_id="x")
    assert os.listdir(directory) == [".kombu"]
    assert connection.connection.store.queues() == []
