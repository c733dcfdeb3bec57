"""Long polling for a consumer that sleeps on the store's descriptor."""

import threading

import pytest

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.sqs import poller
from tests.stores.sqs.conftest import consume, put, take
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("sqs")

RING_TWICE = """
import eventlet
eventlet.monkey_patch()
from kombu_hermes.stores.bell import Bell

bell = Bell()
for ringing in [eventlet.spawn(bell.ring), eventlet.spawn(bell.ring)]:
    ringing.wait()
"""


def start_long_poll(aws, store):
    """Leave the consumer having asked for one message of an empty queue."""
    store.watch("hermes")
    wait_until(
        lambda: (
            store.claim(["hermes"], 1)
            or any(each["WaitTimeSeconds"] for each in aws.requests("ReceiveMessage"))
        )
    )


def test_a_long_poll_wakes_the_consumer_and_claiming_makes_no_request(aws, connect):
    store = connect(wait_time_seconds=20).store
    start_long_poll(aws, store)
    made = len(aws.log)
    assert [store.claim(["hermes"], 1) for _ in range(50)] == [[]] * 50
    assert len(aws.log) == made
    aws.send("hermes", "news")
    assert [claim.body for claim in consume(store, ["hermes"])] == [b"news"]


def test_no_more_is_received_than_was_asked_for(aws, connect):
    broker = connect()
    for _ in range(5):
        put(broker)
    broker.store.watch("hermes")
    assert len(consume(broker.store, ["hermes"], 2)) == 2
    broker.close()
    assert len(aws.requests("ReceiveMessage")) == 1
    assert aws.counts_of("hermes") == (3, 0, 2)


@pytest.mark.parametrize("ending", ["busy", "unwatch", "close"])
def test_a_message_that_the_consumer_no_longer_wants_goes_back_unmarked(aws, connect, monkeypatch, ending):
    monkeypatch.setattr(poller, "HOLD_SECONDS", 0.05)
    store = connect(wait_time_seconds=20, visibility_timeout=600).store
    start_long_poll(aws, store)
    closing = threading.Thread(target=store.close)
    if ending == "unwatch":
        store.unwatch("hermes")
    elif ending == "close":
        closing.start()
    aws.send("hermes", "late")
    wait_until(lambda: aws.requests("DeleteMessageBatch") and aws.counts_of("hermes") == (1, 0, 0))
    [claim] = take(connect())
    assert (claim.body, claim.crashes, claim.redelivered) == (b"late", 0, False)
    if ending == "close":
        closing.join()
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("hermes-sqs")]


def test_a_higher_queue_is_emptied_first(connect):
    broker = connect(wait_time_seconds=0)
    for queue in ["low", "high"] * 3:
        put(broker, queue)
        broker.store.watch(queue)
    assert [consume(broker.store, ["high", "low"])[0].queue for _ in range(6)] == ["high"] * 3 + ["low"] * 3


def test_polling_outlasts_an_outage_and_reports_a_refusal(aws, connect, caplog):
    broker = connect(polling_interval=0.02, wait_time_seconds=0)
    store = broker.store
    body = put(broker)
    aws.refuse("ReceiveMessage", "ServiceUnavailable", 503)
    store.watch("hermes")
    wait_until(lambda: store.claim(["hermes"], 1) or len(aws.requests("ReceiveMessage")) > 2)
    aws.faults.clear()
    assert consume(store, ["hermes"])[0].body == body
    assert caplog.text.count("Cannot poll") == 1
    aws.refuse("ReceiveMessage", "AccessDenied", 403)
    with pytest.raises(StoreError, match=r"SQS refused ReceiveMessage for '.*hermes': AccessDenied"):
        consume(store, ["hermes"])


def test_two_pollers_can_ring_at_once_under_eventlet(project):
    pytest.importorskip("eventlet")
    done = project.python("-c", RING_TWICE)
    assert done.returncode == 0, done.stderr
