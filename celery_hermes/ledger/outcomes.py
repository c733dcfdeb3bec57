"""Writes how attempts ended. What an outage holds up is written when it is over."""

import logging
import os
import threading
import time
from collections import deque
from datetime import datetime

from celery_hermes.ledger import tables
from celery_hermes.ledger.attempts import Attempt, Attempts
from kombu_hermes.errors import StoreUnavailable

logger = logging.getLogger("celery_hermes")

RETRY_SECONDS = 1.0

_Outcome = tuple[Attempt, datetime, str | None, bool]


class Outcomes:
    """The backlog is small: while it cannot be written, no attempt can start."""

    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts
        self._backlogs: dict[int, deque[_Outcome]] = {}  # By process: a child leaves its parent's alone.

    def add(self, attempt: Attempt, error: str | None, will_retry: bool) -> None:
        outcome = (attempt, tables.now(), error, will_retry)
        try:
            self._attempts.finish(*outcome)
        except StoreUnavailable as cause:
            logger.warning("The end of job %d will be recorded later: %s", attempt.job_id, cause)
            self._backlogs.setdefault(os.getpid(), deque()).append(outcome)
            threading.Thread(target=self._keep_trying, name="hermes-ledger", daemon=True).start()

    def flush(self) -> None:
        """Raises StoreUnavailable, and keeps what was not written."""
        backlog = self._backlogs.get(os.getpid(), deque())
        while True:
            try:
                outcome = backlog.popleft()
            except IndexError:
                return
            try:
                self._attempts.finish(*outcome)
            except StoreUnavailable:
                backlog.appendleft(outcome)
                raise

    def _keep_trying(self) -> None:
        while True:
            time.sleep(RETRY_SECONDS)
            try:
                return self.flush()
            except StoreUnavailable:
                continue
