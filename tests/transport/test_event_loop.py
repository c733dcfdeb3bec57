import time

import pytest
from kombu.asynchronous import Hub

from kombu_hermes.stores.redis.store import RedisStore
from kombu_hermes.transport.consumer import dispatcher, event_loop
from tests.store_fixtures import each_backend
from tests.transport.helpers import Inbox, publish

#: On disk, each claim is for one message.
batching = each_backend(only=["redis_zset"])


@pytest.fixture
def hub():
    hub = Hub()
    hub.call_repeatedly(0.01, lambda: None)
    yield hub
    hub.close()


def spin(hub, until, seconds=20):
    deadline = time.monotonic() + seconds
    while not until() and time.monotonic() < deadline:
        hub.run_once()
    return until()


def full_inbox(connection, hub):
    for number in range(20):
        publish(connection, [number])
    inbox = Inbox(connection, "work", prefetch_count=8)
    connection.register_with_event_loop(hub)
    assert spin(hub, lambda: len(inbox) == 8)
    return inbox


@batching
def test_quick_acks_share_one_claim(connect, url, hub, monkeypatch):
    monkeypatch.setattr(event_loop, "GATHER_SECONDS", 600)
    inbox = full_inbox(connect(url), hub)

    for message in inbox[:3]:
        message.ack()
    assert not spin(hub, lambda: len(inbox) > 8, seconds=0.1)

    inbox[3].ack()
    assert spin(hub, lambda: len(inbox) == 12)


@batching
def test_one_free_place_is_filled_when_no_more_acks_come(connect, url, hub, monkeypatch):
    monkeypatch.setattr(event_loop, "GATHER_SECONDS", 0.2)
    inbox = full_inbox(connect(url), hub)

    inbox[0].ack()

    assert spin(hub, lambda: len(inbox) == 9)


@batching
def test_a_slow_claim_makes_the_next_wait_longer(connect, url, hub, monkeypatch):
    claim = RedisStore.claim
    monkeypatch.setattr(RedisStore, "claim", lambda *args, **kw: time.sleep(0.2) or claim(*args, **kw))
    monkeypatch.setattr(dispatcher, "_LONGEST_EARNED_GATHER", 600)
    monkeypatch.setattr(dispatcher, "_GATHER_PER_CLAIM", 3000)
    inbox = full_inbox(connect(url), hub)

    inbox[0].ack()

    assert not spin(hub, lambda: len(inbox) > 8, seconds=0.5)
