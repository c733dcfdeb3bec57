"""The ledger as the app, its workers and the commands see it."""

import contextlib
import logging
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from celery_hermes.brokers import AppBrokers
from celery_hermes.ledger import tasks
from celery_hermes.ledger.attempts import Attempt, Attempts
from celery_hermes.ledger.database import LedgerDatabase
from celery_hermes.ledger.monitor import Monitor
from celery_hermes.ledger.outcomes import RETRY_SECONDS, Outcomes
from celery_hermes.ledger.rows import JobTerms
from celery_hermes.ledger.search import Query, Search
from celery_hermes.ledger.sending import RecordedSend, payload_to_number
from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.formats.base import Format
from kombu_hermes.formats.hermes import check_message
from kombu_hermes.formats.rabbitrun import PubSubFormat, RabbitRunFormat
from kombu_hermes.message import Message

logger = logging.getLogger("celery_hermes")


class Ledger:
    """One app's mirror of its jobs and workers."""

    def __init__(self, url: str, app: Any, brokers: AppBrokers) -> None:
        self._app = app
        self._brokers = brokers
        self._database = LedgerDatabase(url)
        self.monitor = Monitor(self._database)
        self.search = Search(self._database)
        self._sending = RecordedSend(self._database)
        self._attempts = Attempts(self._database, self.monitor)
        self._outcomes = Outcomes(self._attempts)
        tasks.record_published(app, self._sending.linked)

    # For applications

    def terms(
        self,
        *,
        owner: int | None = None,
        object: int | None = None,
        attempts: int | None = None,
        requeue_error: bool = True,
        auto_delete_end: bool = False,
    ) -> contextlib.AbstractContextManager[None]:
        """Return a context manager. Each job that is sent inside it gets these values in its row.

        :param owner: An integer of your choice, to search by.
        :param object: Another such integer.
        :param attempts: It overrides a handler's ``max_retries``. A plain task must still ask for each retry.
        :param requeue_error: If it is false, the job is never retried.
        :param auto_delete_end: If it is true, the row is deleted when the job succeeds.
        """
        return self._sending.under(JobTerms(owner, object, attempts, requeue_error, auto_delete_end))

    def find(self, **filters: Any) -> Iterator[dict[str, Any]]:
        """Yield the matching jobs, newest first.

        The filters ``ids``, ``message_ids``, ``queues``, ``types``, ``statuses``, ``owners`` and ``objects``
        each take a list. ``contains`` takes text to look for in the payload. A job is a dict of the columns
        of ``jobs``, with ``message_id``, ``type`` and ``created_at`` added.
        """
        return self.search.find(Query(**filters))

    def cancel(self, *job_ids: int, reason: str | None = None) -> int:
        """Cancel those of these jobs that have not ended, and say how many."""
        return self.search.cancel(job_ids, reason)

    def prune(self, older_than: timedelta, *, stale: bool = False) -> int:
        """Delete the rows of the jobs that ended longer ago than this, and say how many.

        With ``stale``, also delete the rows that have been ``waiting`` or ``processing`` for that long.
        """
        return self.search.prune(older_than, stale)

    def close(self) -> None:
        """Close this process's connections. They open again on use."""
        self._database.close()

    # For the emitter and the worker

    def check(self, message: Message, queue: str) -> None:
        """Raise SerializeError if ``sending`` would refuse the payload. Does not use the database."""
        if isinstance(self._format(queue), RabbitRunFormat):
            payload_to_number(message)

    def sending(self, message: Message, queue: str) -> contextlib.AbstractContextManager[Message]:
        """Record a message, and give the one to store. The row is removed if the block raises."""
        check_message(message)
        format = self._format(queue)
        if isinstance(format, PubSubFormat):
            return contextlib.nullcontext(message)  # Each subscriber records its own copy.
        if isinstance(format, RabbitRunFormat):
            return self._sending.numbered(message, queue)
        return self._sending.linked(message, queue)

    def starting(self, message: Message, queue: str, worker_name: str, max_retries: float) -> Attempt | str:
        """Mark the job as processing, or say why to skip it. StoreUnavailable means that nobody can tell."""
        is_number = message.id.isascii() and message.id.isdecimal() and len(message.id) < 20
        is_numbered = is_number and isinstance(self._format(queue), RabbitRunFormat)
        job_id = int(message.id) if is_numbered else None
        try:
            self._outcomes.flush()  # The last attempt at this very job may be among them.
            return self._attempts.start(message, queue, worker_name, job_id, max_retries)
        except StoreUnavailable:
            # A database that can be read but not written pauses no worker, and the message would spin.
            time.sleep(RETRY_SECONDS)
            raise

    def finished(self, attempt: Attempt, error: str | None, will_retry: bool) -> None:
        """Never raises. During an outage the outcome waits in memory."""
        self._outcomes.add(attempt, error, will_retry)

    def may_work(self, worker_name: str) -> bool:
        return self.monitor.may_work(worker_name, self._app.main or "celery")

    def worker_started(self, worker_name: str) -> None:
        with contextlib.suppress(StoreUnavailable):  # may_work follows, and reports it.
            self.monitor.clear(worker_name)

    def worker_stopped(self, worker_name: str) -> None:
        try:
            self._outcomes.flush()
            self.monitor.clear(worker_name)
        except StoreUnavailable as error:
            logger.warning("The ledger may still show jobs that this worker has finished: %s", error)
        self.close()

    def _format(self, queue: str) -> Format:
        return self._brokers.options.format_for(queue)
