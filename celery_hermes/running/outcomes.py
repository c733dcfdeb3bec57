"""How each handler of a message ended, and what follows from that."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from celery.exceptions import Retry

from celery_hermes.errors import HandlerFailed, failure_of
from celery_hermes.running.copier import Copier
from kombu_hermes.errors import SerializeError
from kombu_hermes.stores.values import Copy, Failure


@dataclass
class HandlerOutcome:
    """How one call of one handler ended."""

    handler: str
    value: Any = None
    error: Exception | None = None
    failure: Failure | None = None  # The error as text.
    delay: float | None = None  # Seconds before the retry, if there is to be one.

    def fail(self, error: Exception) -> "HandlerOutcome":
        self.error, self.failure = error, failure_of(error)
        return self


class AfterFailure(NamedTuple):
    """What follows when a handler has failed."""

    #: What to raise to Celery. It is a Retry while any handler is still to run.
    error: Exception
    #: None if the message itself goes to failed.
    copies: tuple[Copy, ...] | None


def after_failure(
    outcomes: list[HandlerOutcome],
    copier: Copier,
    names: list[str] | None,
    *,
    is_sole: bool,
    waiting: list[str],
) -> AfterFailure:
    """``names`` are the handlers that the message names, and ``waiting`` those that have not been called."""
    copies: list[Copy] = []
    retry: Exception | None = None
    for each in outcomes:
        if each.failure and each.delay is not None:
            try:
                copies.append(copier.retry(each.delay, None if is_sole else [each.handler]))
                retry = retry or Retry(exc=each.error, when=each.delay)
            except SerializeError as cause:
                error = HandlerFailed(f"{each.failure.reason}. It cannot be retried: {cause}")
                error.__cause__, each.delay = each.error, None
                each.fail(error)
    if waiting and (rest := copier.rest(waiting)):
        copies.append(rest)
        retry = retry or Retry(exc=outcomes[-1].error, when=0)
    failures = {each.handler: each.failure for each in outcomes if each.failure and each.delay is None}
    if retry and not failures:
        return AfterFailure(retry, tuple(copies))
    if is_sole and outcomes[0].error:
        return AfterFailure(outcomes[0].error, None)
    reason = "; ".join(f"{name}: {failure.reason}" for name, failure in failures.items())
    failure = Failure(reason, "\n".join(each.traceback or "" for each in failures.values()))
    is_for_all = len(failures) == len(outcomes) and not copies
    copies.append(copier.failed(failure, names if is_for_all else list(failures)))
    return AfterFailure(retry or HandlerFailed(reason), tuple(copies))


def note_progress(path: str, outcome: HandlerOutcome) -> None:
    """Leave the outcome where the worker finds it, should a time limit kill this process."""
    failure = outcome.failure and [outcome.failure.reason, outcome.failure.traceback]
    # Without the note, the handler may run again, which is better than failing it.
    with contextlib.suppress(OSError), open(path, "a", opener=_private) as file:
        file.write(json.dumps([outcome.handler, failure, outcome.delay]) + "\n")


def read_progress(path: str) -> list[HandlerOutcome]:
    outcomes = []
    with contextlib.suppress(OSError, ValueError):  # The kill may have cut the last line short.
        for handler, failure, delay in map(json.loads, Path(path).read_text().splitlines()):
            error = failure and HandlerFailed(failure[0])
            outcomes.append(HandlerOutcome(handler, None, error, failure and Failure(*failure), delay))
    return outcomes


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
