"""From what happened to a task, to what becomes of its message. These are pure functions."""

import dataclasses
import enum
import time
from dataclasses import dataclass
from typing import Any

from celery.exceptions import Ignore, Retry, TimeLimitExceeded, WorkerLostError

from celery_hermes.handler_task import runner_of
from celery_hermes.running.job import Job
from kombu_hermes.stores.values import Copy, Failure
from kombu_hermes.transport.consumer.settlements import ACK, Fail, Release, Replace, Settlement


class Verdict(enum.Enum):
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
    SHADOW_DONE = "shadow_done"
    SHADOW_FAILED = "shadow_failed"
    SHADOW_DROPPED = "shadow_dropped"  # The copy was never run.


@dataclass
class Facts:
    """What is known of one delivery when it ends."""

    #: None if the task was revoked.
    error: BaseException | None = None
    failure: Failure | None = None
    copies: tuple[Copy, ...] | None = None
    #: The backend has been told of a failure.
    is_recorded: bool = False
    is_expected: bool = False
    #: The task's process died, or was killed.
    is_crash: bool = False
    #: A shutdown or a lost connection cut the task short, through no fault of its own.
    is_interrupted: bool = False
    #: The worker itself asked the pool to stop the task.
    is_cancelled: bool = False
    #: The fault is not in the task's code, so no setting lets its message be dropped.
    is_abandoned: bool = False
    is_acked: bool = False
    is_transient: bool = False
    verdict: Verdict | None = None
    #: A job whose process died, so that its row in the ledger is still open.
    job: Job | None = None


@dataclass(frozen=True)
class Decision:
    """What becomes of the message, and how its end is counted."""

    settlement: Settlement
    kind: EndKind


def decide(facts: Facts, task: Any, keep_failed: float) -> Decision:
    """The first case that fits decides."""
    error, is_rejected = facts.error, facts.verdict in (Verdict.REJECT, Verdict.REQUEUE)
    # A handler has said what takes the message's place.
    if facts.copies is not None:
        all_failed = all(each.failure for each in facts.copies)
        return Decision(Replace(facts.copies), EndKind.FAILED if all_failed else EndKind.RETRIED)
    # The process ended, and Celery sees no failure: it has revoked the task, found its result, or retried it.
    is_excused = facts.is_crash and not (facts.is_recorded or facts.is_abandoned or is_rejected)
    has_exited = (
        facts.is_acked and isinstance(error, (SystemExit, KeyboardInterrupt)) and not facts.is_cancelled
    )
    if is_excused and (facts.verdict is Verdict.ACK or isinstance(error, WorkerLostError) or has_exited):
        return Decision(ACK, EndKind.SKIPPED)
    # It runs again, if its message is still held. One that passed its time limit would only pass it again.
    is_interrupted = facts.is_interrupted or is_excused
    runs_again = is_interrupted or (
        facts.verdict is Verdict.REQUEUE and not isinstance(error, TimeLimitExceeded)
    )
    if runs_again and not facts.is_acked:
        return Decision(Release(crashed=facts.is_crash and not is_interrupted), EndKind.RETRIED)
    # It was revoked, ignored itself, or sent its own retry.
    if not (runs_again or is_rejected) and (error is None or isinstance(error, (Ignore, Retry))):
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
