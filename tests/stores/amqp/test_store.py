"""Connecting, confirms and the delay ladder, through the emitter and the store."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kombu_hermes import ConfigurationError, Emitter, Message, StoreError, StoreUnavailable
from kombu_hermes.stores.amqp import delays
from kombu_hermes.stores.values import Counts
from tests.support.processes import free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("rabbitmq")


def emit(url, payload=None, **options):
    with Emitter(url, **options) as emitter:
        return emitter.emit("job", payload)


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("hermes-amqp://u:se/cret@localhost", "Percent-encode"),
        ("hermes-amqp://u:secret@localhost?durable=maybe", "'durable'"),
        ("hermes-amqp://u:secret@localhost?login_method=x", "'login_method'"),
        ("rabbitrun-amqp://u:secret@localhost?queue_type=stream", "classic or quorum"),
        ("rabbitrun-amqp://u:secret@localhost?pubsub=news", "add 'news' to 'priorities'"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, reason):
    with pytest.raises(ConfigurationError, match=reason) as caught:
        Emitter(url)
    assert "cret" not in str(caught.value)


def test_a_server_that_is_down_is_worth_retrying():
    with pytest.raises(StoreUnavailable, match=r"Cannot reach RabbitMQ at 127\.0\.0\.1"):
        emit(f"hermes-amqp://127.0.0.1:{free_port()}")


def test_tls_checks_the_certificate_and_its_name(rabbit):
    by_address = rabbit.url("hermes-amqps", rabbit.server.tls_port)
    by_name = by_address.replace("127.0.0.1", "localhost")
    trust = {"ca_certs": str(rabbit.server.certificate)}
    with pytest.raises(StoreError, match=r"self.signed"):
        emit(by_name)
    with pytest.raises(StoreError, match="mismatch"):
        emit(by_address, ssl=trust)
    emit(by_name, ssl=trust)
    assert rabbit.depth("hermes") == 1


def test_a_publish_that_rabbitmq_refuses_raises_and_the_next_one_works(rabbit):
    policy = {"pattern": "^hermes$", "definition": {"max-length": 1, "overflow": "reject-publish"}}
    rabbit.server.api("PUT", "policies", rabbit.name, "full", body=policy)
    with Emitter(rabbit.url()) as emitter:
        with pytest.raises(StoreError, match=r"refused a message of \d+ bytes.*max"):
            emitter.emit("job", ["x" * 5_000_000])
        emitter.emit("job", [1])
        with pytest.raises(StoreUnavailable, match="Is it full"):
            emitter.emit("job", [2])
    assert json.loads(rabbit.take("hermes").body)["message"]["payload"] == [1]


@pytest.mark.parametrize("scheme", ["hermes-amqp", "rabbitrun-amqp"])
def test_an_emitter_outlives_its_queue_and_its_connection(rabbit, scheme):
    with Emitter(rabbit.url(scheme)) as emitter:
        emitter.emit("hermes")
        rabbit.channel().queue_delete("hermes")
        emitter.emit("hermes")
        rabbit.drop_connections()
        emitter.emit("hermes")
    assert rabbit.depth("hermes") == 2


@pytest.mark.parametrize("name", ["x" * 231, "new\nline", "amq.reserved"])
def test_a_name_that_rabbitmq_cannot_have_is_refused(rabbit, name):
    with pytest.raises(StoreError, match=r"cannot name a RabbitMQ queue|reserved prefix"):
        emit(rabbit.url(), priorities={100: name})


@given(st.floats(0.001, 5e8))
def test_the_rungs_add_up_to_the_delay_and_barely_more(seconds):
    rungs = delays.rungs_for(seconds)
    assert rungs[0] == delays.STEP_MS
    assert 0 <= sum(rungs) - seconds * 1000 <= 2 * delays.STEP_MS


@pytest.mark.parametrize("query", ["hermes-amqp?", "rabbitrun-amqp?queue_type=quorum"])
def test_a_short_delay_overtakes_a_long_one(rabbit, query):
    scheme, options = query.split("?")
    with Emitter(f"{rabbit.url(scheme)}?{options}") as emitter:
        emitter.emit("job", ["late"], countdown=100)
        soon = emitter.emit("job", ["soon"], countdown=0.6)
    assert b"soon" in rabbit.take("hermes").body
    assert time.time() >= soon.execute_at
    assert rabbit.depth("hermes") == 0


def test_delayed_messages_are_counted_purged_and_deleted(rabbit, open_broker):
    broker = open_broker(rabbit.url())
    for delay in (-1, 100, 1e12):
        broker.store.put("hermes", broker.pack("hermes", Message("job", execute_at=time.time() + delay)))
    wait_until(lambda: broker.store.counts("hermes") == Counts(ready=1, delayed=2))
    assert broker.store.purge("hermes") == 3
    broker.store.delete("hermes")
    assert rabbit.queues() == {}
