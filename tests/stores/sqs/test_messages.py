"""Bodies, delays, leases and deletes."""

import json
import logging
import time

import pytest

from kombu_hermes import Emitter, SerializeError
from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores.sqs import deleter, limits
from kombu_hermes.stores.values import Failure, Item
from tests.stores.sqs.conftest import put, take
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("sqs")

PHP_BODY = '{"message":{"id":"a","type":"job","created":1710000000.5,"payload":{"to":"\\u017eofia\\/x"}%s}}'


def test_an_emitter_sends_the_bare_envelope_to_the_queue_of_its_priority(aws, sqs_url):
    with Emitter(sqs_url, priorities={100: "hermes", 110: "high"}) as emitter:
        sent = emitter.emit("job", {"to": "žofia"}, priority=110)
    [message] = aws.receive("high")
    fields = {"id": sent.id, "type": "job", "created": sent.created, "payload": {"to": "žofia"}}
    assert json.loads(message["Body"]) == {"message": fields | {"execute_at": None, "retries": 0}}
    assert set(aws.requests("SendMessage")[0]) == {"QueueUrl", "MessageBody"}


def test_a_delay_past_the_limit_is_served_in_parts_and_is_no_crash(aws, connect, monkeypatch):
    broker = connect()
    put(broker, "later", execute_at=time.time() + 86400)
    assert aws.requests("SendMessage")[0]["DelaySeconds"] == 900
    monkeypatch.setattr(limits, "MAX_DELAY", 1)
    due = time.time() + 1.8
    body = put(broker, execute_at=due)
    [claim] = take(broker)
    assert time.time() >= due
    assert (claim.body, claim.crashes, claim.redelivered) == (body, 0, False)
    wait_until(lambda: aws.counts_of("hermes") == (0, 0, 1))


@pytest.mark.parametrize("may_send, counts_of", [(True, (0, 1, 0)), (False, (0, 0, 1))])
def test_a_php_message_waits_for_its_execute_at(aws, connect, may_send, counts_of):
    aws.send("hermes", PHP_BODY % f',"execute_at":{time.time() + 7200}')
    if not may_send:
        aws.refuse("SendMessage", "AccessDenied", 403)
    assert connect().store.claim(["hermes"], 1) == []
    wait_until(lambda: aws.counts_of("hermes") == counts_of)
    hidden = [request["Entries"][0] for request in aws.requests("ChangeMessageVisibilityBatch")]
    assert [round(entry["VisibilityTimeout"], -2) for entry in hidden] == ([] if may_send else [7200])


def test_the_attributes_of_format_version_1(aws, connect):
    broker = connect()
    for history in ('{"v": 1, "crashes": 2, "redelivered": true}', "nonsense"):
        attributes = {"hermes-history": {"DataType": "String", "StringValue": history}}
        aws.send("hermes", PHP_BODY % "", MessageAttributes=attributes)
    marked, unreadable = take(broker, count=2)
    assert [(each.crashes, each.redelivered) for each in (marked, unreadable)] == [(2, True), (0, False)]
    broker.store.release(marked, crashed=True)
    broker.store.fail(unreadable, Failure("why \x00", "where", 5.0))
    [released], [failed] = aws.receive("hermes"), aws.receive("hermes-failed")
    assert released["Body"] == failed["Body"] == PHP_BODY % ""
    assert released["MessageAttributes"]["hermes-history"]["StringValue"] == (
        '{"v": 1, "crashes": 3, "redelivered": true}'
    )
    assert failed["MessageAttributes"]["hermes-failure"]["StringValue"] == (
        '{"v": 1, "reason": "why \\u0000", "traceback": "where", "failed_at": 5.0}\n'
    )


def test_a_body_with_no_room_for_attributes_is_still_released_and_failed(aws, connect, caplog):
    def too_long(request):  # Unlike SQS, moto leaves attributes out of a message's size.
        if "MessageAttributes" in request:
            aws.client.send_message(
                QueueUrl=request["QueueUrl"], MessageBody="x" * (limits.MAX_BODY_BYTES + 1)
            )

    broker = connect()
    body = put(broker)
    aws.faults["SendMessage"] = too_long
    broker.store.release(take(broker)[0])
    [claim] = take(broker)
    assert claim.crashes == 0
    broker.store.release(claim, crashed=True)
    [claim] = take(broker)
    assert claim.crashes == 1
    broker.store.fail(claim, Failure("too big to explain"))
    assert [each["Body"].encode() for each in aws.receive("hermes-failed")] == [body]
    assert "too big to explain" in caplog.text


@pytest.mark.parametrize(
    "body, complaint",
    [
        (b"", "0 bytes; SQS takes 1 to 1048576"),
        (b"x" * (2**20 + 1), "1048577 bytes; SQS takes 1 to 1048576"),
        (b"secret\xff", "not UTF-8 from byte 6"),
        (b"secret\x1f", r"U\+001F"),
        ("secret\uffff".encode(), r"U\+FFFF"),
    ],
    ids=["empty", "large", "binary", "control", "noncharacter"],
)
def test_a_body_that_sqs_forbids_is_refused_without_a_request(aws, connect, body, complaint):
    with pytest.raises(SerializeError, match=complaint) as caught:
        connect().store.put("hermes", Item(body, 0))
    assert "secret" not in str(caught.value)
    assert aws.log == []


def test_a_body_at_the_limits_arrives_whole(connect):
    broker = connect()
    body = "\t\n\r \x7f\ud7ff\ue000\ufffd\U0010ffff".encode().ljust(limits.MAX_BODY_BYTES, b"x")
    broker.store.put("hermes", Item(body, 0))
    assert take(broker)[0].body == body


def test_a_move_is_made_once_however_often_it_is_retried(aws, connect):
    broker = connect()
    put(broker)
    [claim] = take(broker)
    aws.refuse("SendMessage", "InternalError", 500)
    with pytest.raises(StoreUnavailable):
        broker.store.release(claim)
    aws.refuse("SendMessage", "AccessDenied", 403)
    with pytest.raises(StoreError, match="hermes-failed"):
        broker.store.fail(claim, Failure("why"))
    assert aws.requests("DeleteMessageBatch") == []
    aws.faults.clear()
    broker.store.forward(claim, "php")
    broker.store.forward(claim, "php")
    broker.close()
    assert (aws.counts_of("hermes"), aws.counts_of("php")) == ((0, 0, 0), (1, 0, 0))


def test_a_lapsed_claim_is_not_released_a_second_time(aws, connect):
    broker = connect()
    put(broker)
    [claim] = take(broker)
    claim.handle.hidden_until -= 3600
    broker.store.release(claim)
    assert len(aws.requests("SendMessage")) == 1


def test_receives_renewals_and_deletes_go_in_tens(aws, connect, monkeypatch):
    monkeypatch.setattr(deleter, "GATHER_SECONDS", 60)
    broker = connect()
    for _ in range(12):
        put(broker)
    claims = take(broker, count=12)
    assert broker.store.renew(claims) == []
    for claim in claims:
        broker.store.ack(claim)
    broker.close()
    assert [request["MaxNumberOfMessages"] for request in aws.requests("ReceiveMessage")] == [10, 2]
    for operation in ("ChangeMessageVisibilityBatch", "DeleteMessageBatch"):
        assert [len(request["Entries"]) for request in aws.requests(operation)] == [10, 2]
    assert aws.counts_of("hermes") == (0, 0, 0)


def test_deletes_that_fail_in_part_or_whole_are_tried_again(aws, connect, monkeypatch, caplog):
    def fail_one(request):
        del aws.faults["DeleteMessageBatch"]
        first, *rest = request["Entries"]
        response = aws.client.delete_message_batch(QueueUrl=request["QueueUrl"], Entries=rest)
        failed = {"Id": first["Id"], "SenderFault": False, "Code": "InternalError"}
        return {"Failed": [failed, *response["Failed"]]}

    monkeypatch.setattr(deleter, "RETRY_SECONDS", 0.05)
    broker = connect()
    for _ in range(3):
        put(broker)
    claims = take(broker, count=3)
    claims[1].handle.token = "stale"
    aws.refuse("DeleteMessageBatch", "RequestThrottled")
    for claim in claims:
        broker.store.ack(claim)
    wait_until(lambda: any(len(request["Entries"]) == 3 for request in aws.requests("DeleteMessageBatch")))
    aws.faults["DeleteMessageBatch"] = fail_one
    wait_until(lambda: aws.counts_of("hermes") == (0, 0, 1))
    [warning] = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert "may come again: ReceiptHandleIsInvalid" in warning


def test_a_program_that_ends_without_closing_still_deletes(aws, project, sqs_url):
    aws.send("hermes", PHP_BODY % "")
    source = f"""
from kombu_hermes.broker import Broker
store = Broker({sqs_url!r}).store
store.ack(store.claim(["hermes"], 1)[0])
"""
    assert project.python("-c", source).stderr == ""
    assert aws.counts_of("hermes") == (0, 0, 0)


def test_renewal_reports_what_is_lost_and_stays_within_twelve_hours(aws, connect, caplog):
    broker = connect()
    for _ in range(4):
        put(broker)
    fine, stale, old, too_old = take(broker, count=4)
    stale.handle.token = "stale"
    old.handle.received_at -= limits.MAX_VISIBILITY - 60
    too_old.handle.received_at -= limits.MAX_VISIBILITY
    assert set(broker.store.renew([fine, stale, old, too_old])) == {stale, too_old}
    [request] = aws.requests("ChangeMessageVisibilityBatch")
    assert [entry["VisibilityTimeout"] <= 30 for entry in request["Entries"]] == [False, False, True]
    assert "limit of 12 hours" in caplog.text
