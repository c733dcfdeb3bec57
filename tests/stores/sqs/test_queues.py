"""URLs, options, names and rights."""

import sys

import pytest

from kombu_hermes.errors import ConfigurationError, NotSupported, StoreError, StoreUnavailable
from kombu_hermes.stores.values import Failure
from tests.stores.sqs.conftest import put, take
from tests.support.processes import free_port

pytestmark = pytest.mark.xdist_group("sqs")


def test_an_existing_queue_needs_no_right_to_create(aws, connect):
    aws.create("hermes", VisibilityTimeout="7")
    aws.refuse("CreateQueue", "AccessDenied", 403)
    broker = connect()
    body = put(broker)
    assert take(broker)[0].body == body
    with pytest.raises(StoreError, match=r"other' does not exist.*sqs:CreateQueue"):
        put(broker, "other")


def test_predefined_queues_need_no_right_to_look_up(aws, connect):
    urls = {aws.prefix + name: {"url": aws.create("real-" + name)} for name in ("hermes", "hermes-failed")}
    for operation in ("GetQueueUrl", "CreateQueue", "ListQueues"):
        aws.refuse(operation, "AccessDenied", 403)
    broker = connect(predefined_queues=urls)
    broker.store.connect()
    put(broker)
    broker.store.fail(take(broker)[0], Failure("why"))
    assert (broker.store.queues(), broker.store.counts("hermes").failed) == (["hermes"], 1)
    with pytest.raises(StoreError, match="other' is not in the option 'predefined_queues'"):
        put(broker, "other")


def test_a_queue_deleted_meanwhile_is_made_again(aws, connect):
    broker = connect()
    put(broker)
    aws.client.delete_queue(QueueUrl=aws.url("hermes"))
    body = put(broker)
    assert take(broker)[0].body == body


def test_listing_counting_and_purging(aws, connect):
    broker = connect()
    aws.create("php")
    aws.create("other.fifo", FifoQueue="true")
    put(broker)
    broker.store.fail(take(broker)[0], Failure("why"))
    put(broker)
    put(broker, execute_at=4e9)
    assert broker.store.queues() == ["hermes", "php"]
    assert (broker.store.purge("hermes"), broker.store.purge("missing")) == (2, 0)
    assert (aws.counts_of("hermes"), aws.counts_of("hermes-failed")) == ((0, 0, 0), (1, 0, 0))
    assert not broker.store.exists("missing")
    assert [request["Attributes"] for request in aws.requests("CreateQueue")] == [
        {},
        {"MessageRetentionPeriod": "1209600"},
    ]


@pytest.mark.parametrize(
    "queue, complaint",
    [("a.b", "letters, digits"), ("ž", "letters, digits"), ("x" * 64, "1 to 73"), ("jobs.fifo", "FIFO")],
)
def test_a_name_that_sqs_forbids_is_refused_without_a_request(aws, connect, queue, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        put(connect(), queue)
    with pytest.raises(ConfigurationError, match=complaint):
        connect(priorities={100: queue})
    assert aws.log == []


@pytest.mark.parametrize(
    "name, value, complaint",
    [
        ("visibility_timeout", 0, "1 to 43200"),
        ("visibility_timeout", 43201, "1 to 43200"),
        ("wait_time_seconds", 21, "0 to 20"),
        ("max_message_bytes", 2**20 + 1, "1 to 1048576"),
        ("queue_name_prefix", "my.", "letters, digits"),
        ("predefined_queues", ["hermes"], "expected a table"),
        ("predefined_queues", {"hermes": {"url": "u", "secret_access_key": "s"}}, "'url' and nothing else"),
        ("predefined_queues", {"hermes": {"url": "u.fifo"}}, "FIFO"),
    ],
)
def test_a_bad_option_is_named(connect, name, value, complaint):
    with pytest.raises(ConfigurationError, match=f"{name}.*{complaint}"):
        connect(**{name: value})


@pytest.mark.parametrize("rest", ["key:hunter/2@", "key:hunter#2@", "hunter@", "127.0.0.1:1/hunter"])
def test_a_bad_url_is_explained_without_its_secret(aws, open_broker, rest):
    with pytest.raises(ConfigurationError, match="percent-encoded") as caught:
        open_broker(f"hermes-sqs://{rest}")
    assert "hunter" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_the_url_can_give_keys_endpoint_and_region(aws, moto_port, open_broker, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    broker = open_broker(f"hermes-sqs://key:a%2Fb@127.0.0.1:{moto_port}?is_secure=false&region=eu-west-1")
    broker.store.declare(aws.prefix + "europe")
    assert broker.store.exists(aws.prefix + "europe")
    assert "QueueUrls" not in aws.client.list_queues(QueueNamePrefix=aws.prefix)
    keys = broker.store._client._client()._get_credentials()
    assert (keys.access_key, keys.secret_key) == ("key", "a/b")


def test_connecting_tells_bad_keys_from_an_outage_and_a_missing_region(aws, connect, monkeypatch):
    aws.refuse("GetQueueUrl", "InvalidClientTokenId", 403)
    with pytest.raises(StoreError, match="InvalidClientTokenId") as caught:
        connect().store.connect()
    assert not isinstance(caught.value, StoreUnavailable)
    aws.faults.clear()
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(StoreUnavailable, match="Cannot reach SQS"):
        connect().store.connect()
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(ConfigurationError, match="'region'"):
        connect().store.connect()


def test_what_is_missing_is_named(connect, monkeypatch):
    with pytest.raises(NotSupported, match="path of a file"):
        connect().shutdown_signal()
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ConfigurationError, match=r"kombu-hermes\[sqs\]"):
        connect()
