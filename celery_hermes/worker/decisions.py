"""From what happened to a task, to what becomes of its message. These are pure functions."""

import dataclasses
import enum
import time
from dataclasses import dataclass
from typing import Any

from celery.exceptions import Ignore, Retry, TimeLimitExceeded, WorkerLostError

from celery_hermes.handler_task import runner_of
from kombu_hermes.stores.values import Copy, Failure
from kombu_hermes.transport.consumer.settlements import ACK, Fail, Release, Replace, Settlement


class Wish(enum.Enum):
    """What Celery's Request asked for, by the task's ``acks_*`` settings."""

    ACK = enum.auto()
    REJECT = enum.auto()
    REQUEUE = enum.auto()


class EndKind(enum.Enum):
    """How a delivery ended, as an operator counts it."""

    DONE = "done"
    FAILED = "failed"  # Its result says FAILURE.
    RETRIED = "retried"  # It runs again: by a retry, or from its queue.
    FORWARDED = "forwarded"
    SKIPPED = "skipped"  # It was revoked, or had expired.


@dataclass
class Facts:
    """What is known of one delivery when it ends."""

    #: None if the task was revoked.
    error: BaseException | None = None
    failure: Failure | None = None
    copies: tuple[Copy, ...] | None = None
    #: The backend has been told of a failure.
    has_failed: bool = False
    is_expected: bool = False
    #: The task's process died, or was killed.
    is_crash: bool = False
    #: A shutdown or a lost connection cut the task short, through no fault of its own.
    is_interrupted: bool = False
    #: The fault is not in the task's code, so no setting lets its message be dropped.
    is_abandoned: bool = False
    is_acked: bool = False
    is_transient: bool = False
    wish: Wish | None = None


@dataclass(frozen=True)
class Decision:
    """What becomes of the message, and how its end is counted."""

    settlement: Settlement
    kind: EndKind


def decide(facts: Facts, task: Any, keep_failed: float) -> Decision:
    error = facts.error
    if facts.copies is not None:
        has_failed = all(each.failure for each in facts.copies)
        return Decision(Replace(facts.copies), EndKind.FAILED if has_failed else EndKind.RETRIED)
    is_rejected = facts.wish in (Wish.REJECT, Wish.REQUEUE)
    is_interrupted = facts.is_interrupted
    if facts.is_crash and not (facts.has_failed or facts.is_abandoned or is_rejected):
        if facts.wish is Wish.ACK or isinstance(error, WorkerLostError):
            # Celery has revoked the task, found its result, or sent a retry.
            return Decision(ACK, EndKind.SKIPPED)
        is_interrupted = True  # Celery has cancelled it.
    # A task that passed its time limit would pass it again, so it is never requeued.
    if is_interrupted or (facts.wish is Wish.REQUEUE and not isinstance(error, TimeLimitExceeded)):
        if not facts.is_acked:
            return Decision(Release(crashed=facts.is_crash and not is_interrupted), EndKind.RETRIED)
    elif not is_rejected and (error is None or isinstance(error, (Ignore, Retry))):
        kind = EndKind.RETRIED if isinstance(error, Retry) else EndKind.DONE if error else EndKind.SKIPPED
        return Decision(ACK, kind)
    return Decision(_kept(facts, task, keep_failed, is_rejected and not facts.is_acked), EndKind.FAILED)


def _kept(facts: Facts, task: Any, keep_failed: float, is_rejected: bool) -> Settlement:
    failure = facts.failure or Failure("Rejected without requeue")
    if facts.is_abandoned or is_rejected or runner_of(task):
        return Fail(failure)
    if not keep_failed or not getattr(task, "keep_failed", True) or facts.is_expected or facts.is_transient:
        return ACK
    return Fail(dataclasses.replace(failure, expires_at=time.time() + keep_failed))
