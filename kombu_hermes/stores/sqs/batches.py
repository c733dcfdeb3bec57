"""Sends many messages with SendMessageBatch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from kombu_hermes.errors import ConfigurationError, SerializeError, StoreError, StoreUnavailable
from kombu_hermes.stores.sqs import limits
from kombu_hermes.stores.sqs.client import BUSY_CODES
from kombu_hermes.stores.sqs.queues import Queues


@dataclass
class _Batch:
    """The entries of one request. An entry's id is its index among all the messages."""

    entries: list[dict[str, Any]] = field(default_factory=list)
    size: int = 0

    def has_room(self, size: int) -> bool:
        return len(self.entries) < limits.MAX_BATCH and self.size + size <= limits.MAX_BATCH_BYTES


def send_all(
    queues: Queues, requests: Iterable[tuple[str, dict[str, Any]]], on_stored: Callable[[int], None]
) -> None:
    """Each request is a queue's name, and what SendMessage would take. A failed batch ends it."""
    batches: dict[str, _Batch] = {}
    unsendable = None
    try:
        for index, (name, request) in enumerate(requests):
            size = len(request["MessageBody"].encode())
            if name in batches and not batches[name].has_room(size):
                _send(queues, name, batches.pop(name), on_stored)
            batch = batches.setdefault(name, _Batch())
            batch.entries.append({"Id": str(index), **request})
            batch.size += size
    except (ConfigurationError, SerializeError) as error:
        unsendable = error  # The messages before it still go, as in a loop of sends.
    for name, batch in batches.items():
        _send(queues, name, batch, on_stored)
    if unsendable:
        raise unsendable


def _send(queues: Queues, name: str, batch: _Batch, on_stored: Callable[[int], None]) -> None:
    response = queues.call("send_message_batch", name, Entries=batch.entries)
    for index in sorted(int(each["Id"]) for each in response.get("Successful", ())):
        on_stored(index)
    if failed := response.get("Failed"):
        worst = max(failed, key=lambda each: bool(each["SenderFault"]))
        kind = StoreError if worst["SenderFault"] and worst["Code"] not in BUSY_CODES else StoreUnavailable
        raise kind(
            f"SQS refused {len(failed)} of {len(batch.entries)} messages for {name!r}: {worst['Code']}"
        )
