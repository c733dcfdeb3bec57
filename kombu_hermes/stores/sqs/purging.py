"""Empties a queue. SQS allows one purge a minute, so a second one deletes the messages itself."""

import logging
import time

from kombu_hermes.stores.sqs import limits
from kombu_hermes.stores.sqs.client import PurgeInProgress
from kombu_hermes.stores.sqs.queues import Queues

logger = logging.getLogger("kombu_hermes")

#: By then SQS allows a purge again. Without a limit, busy producers could keep the deleting going for ever.
_LONGEST_SECONDS = 60


def purge(queues: Queues, name: str, estimate: int) -> int:
    """Returns how many messages went, which for SQS's own purge is the estimate."""
    try:
        queues.call_if_found("purge_queue", name)
    except PurgeInProgress:
        logger.warning("%r was purged within the last minute, so only its ready messages are deleted", name)
        return _delete_ready(queues, name)
    return estimate


def _delete_ready(queues: Queues, name: str) -> int:
    deleted, until = 0, time.monotonic() + _LONGEST_SECONDS
    while time.monotonic() < until:
        # Only a long poll asks all of SQS's servers.
        found = queues.call("receive_message", name, MaxNumberOfMessages=limits.MAX_BATCH, WaitTimeSeconds=1)
        if not (messages := found.get("Messages")):
            break
        entries = [
            {"Id": str(index), "ReceiptHandle": each["ReceiptHandle"]} for index, each in enumerate(messages)
        ]
        deleted += len(queues.call("delete_message_batch", name, Entries=entries).get("Successful", ()))
    return deleted
