"""Answers of AWS's that moto never gives, played by the ``aws`` fixture."""

import threading

import pytest
from botocore.exceptions import ReadTimeoutError
from celery import Celery
from celery.bin.celery import celery
from click.testing import CliRunner

from kombu_hermes import Message, SerializeError, StoreError, StoreUnavailable
from kombu_hermes.stores.sqs import deleter, queues
from kombu_hermes.stores.values import Failure, Item
from tests.stores.sqs.conftest import put, take
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("sqs")

MISSING = "AWS.SimpleQueueService.NonExistentQueue"


def look(aws, queue):
    """What AWS's console does to show a message."""
    wait_until(
        lambda: aws.client.receive_message(QueueUrl=aws.url(queue), VisibilityTimeout=0).get("Messages")
    )


@pytest.mark.parametrize("verb", ["counts", "purge", "delete", "exists"])
def test_a_queue_with_no_access_is_not_taken_for_an_empty_one(aws, connect, verb):
    aws.create("hermes")
    aws.refuse("GetQueueUrl", MISSING)
    with pytest.raises(StoreError, match=r"lists the queue .*hermes'.*no access"):
        getattr(connect().store, verb)("hermes")


@pytest.mark.parametrize("command", ["hermes status", "purge --force -Q hermes"])
def test_a_command_on_a_queue_with_no_access_fails(aws, sqs_url, command):
    aws.create("hermes")
    aws.refuse("GetQueueUrl", MISSING)
    app = Celery(broker=sqs_url, set_as_current=False)
    result = CliRunner().invoke(celery, ["-A", app, *command.split()])
    assert result.exit_code == 1
    assert "no access" in f"{result.output} {result.exception}"


def test_without_the_right_to_list_a_missing_queue_may_be_a_forbidden_one(aws, connect):
    aws.refuse("ListQueues", "AccessDenied", 403)
    with pytest.raises(StoreError, match=r"does not exist, or .* no access.*sqs:ListQueues"):
        connect().store.purge("hermes")
    aws.send("hermes", "x")
    assert connect().store.counts("hermes").ready == 1


@pytest.mark.parametrize("is_predefined", [False, True])
def test_no_access_to_a_known_queue_is_not_worth_retrying(aws, connect, monkeypatch, is_predefined):
    monkeypatch.setattr(queues, "NEW_QUEUE_SECONDS", 0)
    known = {aws.prefix + "hermes": {"url": aws.create("hermes")}}
    broker = connect(predefined_queues=known if is_predefined else {})
    for operation in ("SendMessage", "GetQueueAttributes"):
        aws.refuse(operation, MISSING)
    for use in (lambda: put(broker), lambda: broker.store.counts("hermes")):
        with pytest.raises(StoreError, match="no access") as caught:
            use()
        assert not isinstance(caught.value, StoreUnavailable)


def test_a_run_of_looks_counts_as_one_crash_and_each_real_crash_counts(aws, connect):
    broker = connect()
    put(broker)
    for _ in range(12):
        look(aws, "hermes")
    for crashes in (1, 2, 3):
        [claim] = take(broker)
        assert (claim.crashes, aws.counts_of("hermes")) == (crashes, (0, 0, 1))
        aws.client.change_message_visibility(
            QueueUrl=aws.url("hermes"), ReceiptHandle=claim.handle.token, VisibilityTimeout=0
        )


def test_a_failed_message_keeps_its_reason_through_looks_and_a_release(aws, connect):
    broker = connect()
    broker.store.put_failed("hermes", Item(b"x", 0), Failure("why"))
    look(aws, "hermes-failed")
    [claim] = take(broker, "hermes-failed")
    broker.store.release(claim)
    broker.close()
    [message] = aws.receive("hermes-failed")
    assert (claim.crashes, "why" in message["MessageAttributes"]["hermes-failure"]["StringValue"]) == (
        0,
        True,
    )


def test_only_the_failed_messages_that_have_expired_are_deleted(aws, connect):
    store = connect(keep_failed=60).store
    for number in range(24):
        store.put_failed(
            "hermes", Item(b"%d" % number, 0), Failure("why", expires_at=(1, 4e9, None)[number % 3])
        )
    list(store.expire_failed("hermes"))
    assert aws.counts_of("hermes-failed") == (16, 0, 0)


def test_a_second_purge_within_a_minute_deletes_the_ready_messages(aws, connect):
    for _ in range(12):
        aws.send("hermes", "x")
    aws.refuse("PurgeQueue", "AWS.SimpleQueueService.PurgeQueueInProgress", 403)
    assert (connect().store.purge("hermes"), aws.counts_of("hermes")) == (12, (0, 0, 0))


def test_the_purge_of_a_restarting_worker_outlasts_the_one_before(aws, sqs_url):
    aws.send("celery", "x")
    aws.refuse("PurgeQueue", "AWS.SimpleQueueService.PurgeQueueInProgress", 403)
    with Celery(broker=sqs_url, set_as_current=False) as app, app.connection_for_write() as connection:
        assert (app.control.purge(connection), aws.counts_of("celery")) == (1, (0, 0, 0))


def test_an_outage_costs_one_request_for_all_deletes_and_one_for_all_early_messages(
    aws, connect, monkeypatch
):
    def time_out(parameters):
        raise ReadTimeoutError(endpoint_url="here")

    monkeypatch.setattr(deleter, "GATHER_SECONDS", 60)
    broker, claims = connect(), []
    for queue in ("a", "b", "c"):
        put(broker, queue)
        claims += take(broker, queue)
        aws.send("hermes", broker.pack("hermes", Message("job", execute_at=4e9)).body.decode())
    aws.log.clear()
    aws.faults.update(DeleteMessageBatch=time_out, SendMessage=time_out)
    assert broker.store.claim(["hermes"], 10) == []
    for claim in claims:
        broker.store.ack(claim)
    broker.close()
    assert [len(aws.requests(operation)) for operation in ("SendMessage", "DeleteMessageBatch")] == [1, 1]


def test_closing_does_not_wait_for_a_delete_that_hangs(aws, connect, monkeypatch, caplog):
    monkeypatch.setattr(deleter, "FLUSH_SECONDS", 0.1)
    broker, answer = connect(), threading.Event()
    put(broker)
    aws.faults["DeleteMessageBatch"] = lambda parameters: {"Failed": []} if answer.wait(30) else None
    broker.store.ack(take(broker)[0])
    broker.close()
    answer.set()
    assert "may come again" in caplog.text


def test_batches_stay_within_ten_messages_and_one_mebibyte(aws, connect):
    sizes, stored = [1] * 11 + [600_000] * 2, []
    connect().store.put_many([("hermes", Item(b"x" * size, 0)) for size in sizes], stored.append)
    assert [len(request["Entries"]) for request in aws.requests("SendMessageBatch")] == [10, 2, 1]
    assert (stored, aws.counts_of("hermes")) == (list(range(13)), (13, 0, 0))


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_batch_that_fails_in_part_says_what_was_stored(aws, connect, is_ours):
    def refuse_second(request):
        first, second, *rest = request["Entries"]
        response = aws.client.send_message_batch(QueueUrl=request["QueueUrl"], Entries=[first, *rest])
        return response | {"Failed": [{"Id": second["Id"], "SenderFault": is_ours, "Code": "Why"}]}

    aws.faults["SendMessageBatch"], stored = refuse_second, []
    with pytest.raises(StoreError, match=r"1 of 3 messages.*Why") as caught:
        connect().store.put_many([("hermes", Item(b"x", 0))] * 3, stored.append)
    assert (stored, isinstance(caught.value, StoreUnavailable)) == ([0, 2], not is_ours)


def test_what_comes_before_a_body_that_sqs_forbids_is_stored(aws, connect):
    stored = []
    with pytest.raises(SerializeError):
        connect().store.put_many([("hermes", Item(body, 0)) for body in (b"x", b"\0", b"x")], stored.append)
    assert (stored, aws.counts_of("hermes")) == ([0], (1, 0, 0))
