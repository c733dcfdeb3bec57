"""Sending, receiving and settling. A move is a send, then a delete: a crash can duplicate but not lose."""

import dataclasses
import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kombu_hermes.errors import SerializeError, StoreError, StoreUnavailable, fingerprint
from kombu_hermes.stores.sqs import limits
from kombu_hermes.stores.sqs.deleter import Deleter
from kombu_hermes.stores.sqs.options import SqsOptions
from kombu_hermes.stores.sqs.queues import Queues
from kombu_hermes.stores.sqs.receipt import FAILURE, HISTORY, history, to_claim
from kombu_hermes.stores.values import Claim, Failure

logger = logging.getLogger("kombu_hermes")

MAX_FAILURE_TEXT = 4000


class Messages:
    """The requests that carry messages, for one store."""

    def __init__(self, queues: Queues, options: SqsOptions) -> None:
        self._queues = queues
        self._options = options
        self._deleters: dict[int, Deleter] = {}  # By process: a thread does not survive a fork.

    def send(
        self, name: str, body: bytes, delay: float | None, notes: Mapping[str, str] | None = None
    ) -> None:
        request = send_request(body, delay)
        if notes:
            request["MessageAttributes"] = {
                key: {"DataType": "String", "StringValue": value} for key, value in notes.items()
            }
        self._queues.call("send_message", name, **request)

    def send_failed(self, queue: str, body: bytes, failure: Failure) -> None:
        brief = dataclasses.replace(
            failure,
            reason=failure.reason[:MAX_FAILURE_TEXT],
            traceback=failure.traceback and failure.traceback[-MAX_FAILURE_TEXT:],
        )
        name = self._queues.failed_name(queue)
        if not self._send_noted(name, body, 0, {FAILURE: brief.to_bytes().decode()}):
            self.send(name, body, 0)
            logger.warning(
                "A message (%s) is in %r without its reason: %s", fingerprint(body), name, brief.reason
            )

    def receive(self, queue: str, limit: int, wait: int, *, may_repeat: bool = True) -> list[Claim]:
        """One request's worth of due messages. Those that came early are sent to wait again."""
        claims = self._receive(queue, limit, wait)
        early = {claim: seconds for claim in claims if (seconds := self._seconds_early(claim)) > 0}
        self._give_back(early)
        due = [claim for claim in claims if claim not in early]
        if not any(claim.handle.lapses for claim in due):
            return due
        try:
            self._record_lapses(queue, [claim for claim in due if claim.handle.lapses])
        except StoreError as error:
            logger.warning("Each earlier receive of a message may count as a crash: %s", error)
        left = [claim for claim in due if not claim.handle.settled]
        return left if left or not may_repeat else self.receive(queue, limit, 0, may_repeat=False)

    def _record_lapses(self, queue: str, claims: Sequence[Claim]) -> None:
        """Replace each message by a copy that counts one crash, however often it was received.

        A look in AWS's console is a receive too. With a copy after each crash, a run of looks counts once.
        """
        name = self._queues.name(queue)
        for claim in claims:
            crashes = claim.crashes - claim.handle.lapses + 1
            if self._send_noted(name, claim.body, 0, history(crashes, True)):
                self.delete(claim)
        # The copy may kill this worker, and an original that is still there would double the message.
        if entries := [
            {"Id": str(index), "ReceiptHandle": claim.handle.token}
            for index, claim in enumerate(claims)
            if claim.handle.settled
        ]:
            self._queues.call("delete_message_batch", name, Entries=entries)

    def _receive(self, queue: str, limit: int, wait: int) -> list[Claim]:
        response = self._queues.call(
            "receive_message",
            self._queues.name(queue),
            MaxNumberOfMessages=min(limit, limits.MAX_BATCH),
            WaitTimeSeconds=wait,
            VisibilityTimeout=self._options.visibility_timeout,
            MessageSystemAttributeNames=["ApproximateReceiveCount"],
            MessageAttributeNames=[HISTORY, FAILURE],
        )
        timeout = self._options.visibility_timeout
        return [to_claim(queue, each, timeout) for each in response.get("Messages", ())]

    def delete(self, claim: Claim) -> None:
        claim.handle.settled = True
        pid = os.getpid()
        deleter = self._deleters.get(pid) or self._deleters.setdefault(pid, Deleter(self._queues))
        deleter.add(self._queues.name(claim.queue), claim.handle)

    def flush(self) -> None:
        if deleter := self._deleters.get(os.getpid()):
            deleter.flush()

    def requeue(self, claim: Claim, crashes: int, redelivered: bool, delay: float = 0) -> None:
        """Replace the message by a copy, which starts SQS's count of receives and its retention afresh."""
        if claim.handle.settled or claim.handle.lapsed:
            return
        name = self._queues.name(claim.queue)
        kept = {FAILURE: claim.handle.failure} if claim.handle.failure else {}
        # For a body at the size limit, the mark of redelivery can go. A count of crashes cannot.
        if self._send_noted(name, claim.body, delay, kept | history(crashes, redelivered)) or (
            redelivered and not crashes and self._send_noted(name, claim.body, delay, kept)
        ):
            self.delete(claim)
        else:
            self._hide(name, [claim], delay)
            claim.handle.settled = True

    def give_back(self, claims: Sequence[Claim]) -> None:
        """Requeue messages that no consumer has seen."""
        self._give_back(dict.fromkeys(claims, 0))

    def _give_back(self, delays: Mapping[Claim, float]) -> None:
        try:
            for claim, delay in delays.items():
                crashes = claim.crashes - max(claim.handle.lapses - 1, 0)
                self.requeue(claim, crashes, claim.redelivered, delay)
        except StoreError as error:
            logger.warning("Unstarted messages will return only after visibility_timeout: %s", error)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        held = [claim for claim in claims if not claim.handle.settled]
        lost = []
        for queue in {claim.queue for claim in held}:
            ours = [claim for claim in held if claim.queue == queue]
            for start in range(0, len(ours), limits.MAX_BATCH):
                batch = ours[start : start + limits.MAX_BATCH]
                lost += self._hide(self._queues.name(queue), batch, self._options.visibility_timeout)
        return [claim for claim in lost if not claim.handle.settled]

    def _hide(self, name: str, claims: Sequence[Claim], seconds: float) -> list[Claim]:
        """Set the visibility of one batch, as far as SQS allows, and return the claims that are lost."""
        now = time.monotonic()
        lost = []
        timeouts = {}
        for index, claim in enumerate(claims):
            # SQS refuses a timeout that passes its limit. The margin is for slow requests.
            left = int(claim.handle.received_at + limits.MAX_VISIBILITY - now) - 30
            if left > 0:
                timeouts[str(index)] = min(math.ceil(seconds), left)
            else:
                logger.warning(
                    "A message in %r has been held for SQS's limit of 12 hours, and will come again", name
                )
                lost.append(claim)
        if not timeouts:
            return lost
        entries = [
            {"Id": id, "ReceiptHandle": claims[int(id)].handle.token, "VisibilityTimeout": timeout}
            for id, timeout in timeouts.items()
        ]
        response = self._queues.call("change_message_visibility_batch", name, Entries=entries)
        for entry in response.get("Successful", ()):
            claims[int(entry["Id"])].handle.hidden_until = now + timeouts[entry["Id"]]
        # An entry that failed through SQS's own fault is tried again with the next renewal.
        return lost + [
            claims[int(entry["Id"])] for entry in response.get("Failed", ()) if entry["SenderFault"]
        ]

    def _send_noted(self, name: str, body: bytes, delay: float, notes: Mapping[str, str]) -> bool:
        """False if SQS refuses: notes count towards a size limit that each queue sets for itself."""
        try:
            self.send(name, body, delay, notes)
        except StoreUnavailable:
            raise
        except StoreError:
            return False
        return True

    def _seconds_early(self, claim: Claim) -> float:
        # Only the body can tell, because PHP sends a delayed message with no delay.
        try:
            due = self._options.format_for(claim.queue).decode(claim.body, claim.queue).message.execute_at
        except SerializeError:
            return 0  # The consumer sends it to failed.
        return 0 if due is None else due - time.time()


def send_request(body: bytes, delay: float | None) -> dict[str, Any]:
    """With no ``delay``, the queue's own applies. ``Messages.receive`` sees to the rest of a long one."""
    request: dict[str, Any] = {"MessageBody": limits.body_text(body)}
    if delay is not None:
        request["DelaySeconds"] = math.ceil(min(max(delay, 0), limits.MAX_DELAY))
    return request
