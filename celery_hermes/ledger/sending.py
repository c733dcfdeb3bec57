"""A job's row is written before its message is sent, so that no worker finds the message first."""

import contextlib
import contextvars
import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from celery_hermes.ledger import rows
from celery_hermes.ledger.database import LedgerDatabase
from celery_hermes.ledger.rows import JobTerms
from kombu_hermes.errors import SerializeError, StoreUnavailable
from kombu_hermes.message import Message

logger = logging.getLogger("celery_hermes")

#: How long senders leave a database alone that failed, so that each does not wait for its timeout.
REST_SECONDS = 10

_NO_TERMS = JobTerms()


def payload_to_number(message: Message) -> dict[str, Any] | None:
    """The payload that is to carry a new row's id, or None if this is the same job again."""
    payload = {} if message.payload in (None, []) else message.payload
    if not isinstance(payload, dict):
        raise SerializeError("With a ledger, a RabbitRun payload must be an object: it carries the job's id")
    if message.retries or ("id" in payload and str(payload["id"]) == message.id):
        return None
    if "id" in payload:
        raise SerializeError('With a ledger, a RabbitRun payload cannot have an "id": that is the job\'s')
    return payload


class RecordedSend:
    """Writes a job's row around the sending of its message."""

    def __init__(self, database: LedgerDatabase) -> None:
        self._database = database
        self._terms = contextvars.ContextVar("terms", default=_NO_TERMS)
        self._rest_until = 0.0

    @contextlib.contextmanager
    def under(self, terms: JobTerms) -> Iterator[None]:
        token = self._terms.set(terms)
        try:
            yield
        finally:
            self._terms.reset(token)

    @contextlib.contextmanager
    def numbered(self, message: Message, queue: str) -> Iterator[Message]:
        """For RabbitRun's queues, where the row's id travels as ``payload.id``."""
        if (payload := payload_to_number(message)) is None:
            yield message
            return
        terms = self._terms.get()
        job_id = self._database.run(
            lambda connection: rows.insert(connection, self._database, message, queue, terms)
        )
        with self._removed_on_error(job_id, linked=False):
            yield dataclasses.replace(message, id=str(job_id), payload=payload | {"id": job_id})

    @contextlib.contextmanager
    def linked(self, message: Message, queue: str) -> Iterator[Message]:
        """For all other queues. There a worker adds a missing row, so an outage need not stop the send."""
        job_id = None if message.retries else self._link(message, queue, self._terms.get())
        with contextlib.nullcontext() if job_id is None else self._removed_on_error(job_id, linked=True):
            yield message

    def _link(self, message: Message, queue: str, terms: JobTerms) -> int | None:
        def work(connection: sa.Connection) -> int | None:
            if rows.by_message(connection, message):
                return None
            return rows.insert_linked(connection, self._database, message, queue, terms)

        if terms != _NO_TERMS:  # Only the row holds the terms, so it must be written.
            return self._database.run(work, with_links=True)
        if time.monotonic() >= self._rest_until:
            try:
                return self._database.run(work, with_links=True)
            except StoreUnavailable as error:
                self._rest_until = time.monotonic() + REST_SECONDS
                logger.warning("Jobs are sent unrecorded, and get their rows when they start: %s", error)
        return None

    @contextlib.contextmanager
    def _removed_on_error(self, job_id: int, *, linked: bool) -> Iterator[None]:
        try:
            yield
        except Exception:
            with contextlib.suppress(StoreUnavailable):  # The sender needs the first error.
                self._database.run(lambda connection: rows.delete(connection, [job_id], linked=linked))
            raise
