"""Deletes the failed messages whose ``keep_failed`` has passed. SQS has no expiry for a single message."""

import time
from collections.abc import Iterator
from typing import Any

from kombu_hermes.stores.sqs import limits
from kombu_hermes.stores.sqs.queues import Queues
from kombu_hermes.stores.sqs.receipt import FAILURE
from kombu_hermes.stores.values import Failure

#: The messages that stay are hidden for at most this long, so that the search gets past them.
_HIDDEN_SECONDS = 60
_MOST_HIDDEN = 10_000


def expire_failed(queues: Queues, name: str) -> Iterator[None]:
    """Yields after each request."""
    staying: list[str] = []
    while len(staying) < _MOST_HIDDEN and (messages := _receive(queues, name)):
        expired = [each["ReceiptHandle"] for each in messages if _has_expired(each)]
        staying += [each["ReceiptHandle"] for each in messages if each["ReceiptHandle"] not in expired]
        if expired:
            queues.call("delete_message_batch", name, Entries=_entries(expired))
        yield
    for start in range(0, len(staying), limits.MAX_BATCH):
        entries = _entries(staying[start : start + limits.MAX_BATCH], VisibilityTimeout=0)
        queues.call("change_message_visibility_batch", name, Entries=entries)
        yield


def _receive(queues: Queues, name: str) -> list[dict[str, Any]]:
    response = queues.call_if_found(
        "receive_message",
        name,
        MaxNumberOfMessages=limits.MAX_BATCH,
        WaitTimeSeconds=0,  # The queue's own long poll would hold up the renewal of leases.
        VisibilityTimeout=_HIDDEN_SECONDS,
        MessageAttributeNames=[FAILURE],
    )
    return list(response.get("Messages", ()))


def _has_expired(message: dict[str, Any]) -> bool:
    note = message.get("MessageAttributes", {}).get(FAILURE, {}).get("StringValue", "")
    failure = Failure.from_bytes(note.encode())
    return failure is not None and failure.has_expired(time.time())


def _entries(receipts: list[str], **fields: int) -> list[dict[str, Any]]:
    return [{"Id": str(index), "ReceiptHandle": each, **fields} for index, each in enumerate(receipts)]
