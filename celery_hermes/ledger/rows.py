"""Making, finding and removing the row of a message."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from celery_hermes.ledger import tables
from celery_hermes.ledger.database import LedgerDatabase
from celery_hermes.ledger.tables import jobs, links
from kombu_hermes.errors import ConfigurationError, fingerprint
from kombu_hermes.message import Message

_STATE: list[sa.Column[Any]] = [column for column in jobs.c if not isinstance(column.type, sa.Text)]
_BY_ID = sa.select(*_STATE).where(jobs.c.id == sa.bindparam("job"))
_BY_DIGEST: sa.Executable = (
    sa.select(*_STATE, links.c.job_id, links.c.limited)
    .select_from(links.outerjoin(jobs, jobs.c.id == links.c.job_id))
    .where(links.c.digest == sa.bindparam("digest"))
)


@dataclass(frozen=True)
class JobTerms:
    """What a sender can say about a job."""

    owner: int | None = None
    object: int | None = None
    attempts: int | None = None
    requeue_error: bool = True
    auto_delete_end: bool = False

    def __post_init__(self) -> None:
        for name, least, most in [
            ("owner", -tables.MAX_ID, tables.MAX_ID),
            ("object", -tables.MAX_ID, tables.MAX_ID),
            ("attempts", 1, tables.MAX_COUNT),
        ]:
            value = getattr(self, name)
            if value is not None and (type(value) is not int or not least <= value <= most):
                raise ConfigurationError(
                    f"{name} must be an integer from {least} to {most}, not {value!r:.50}"
                )
        for name in ("requeue_error", "auto_delete_end"):
            if not isinstance(getattr(self, name), bool):
                raise ConfigurationError(f"{name} must be True or False")


def digest(message_id: str) -> str:
    """A key of fixed size and alphabet, for an id that may be any text."""
    return hashlib.sha256(message_id.encode(errors="surrogatepass")).hexdigest()


def by_id(connection: sa.Connection, job_id: int) -> sa.Row[Any] | None:
    return connection.execute(_BY_ID, {"job": job_id}).first()


def by_message(connection: sa.Connection, message: Message) -> sa.Row[Any] | None:
    row: sa.Row[Any] | None = connection.execute(_BY_DIGEST, {"digest": digest(message.id)}).first()
    if row is not None and row.id is None:  # Somebody deleted the row, and left our link to it.
        connection.execute(links.delete().where(links.c.digest == digest(message.id)))
        return None
    return row


def insert(
    connection: sa.Connection,
    database: LedgerDatabase,
    message: Message,
    queue: str,
    terms: JobTerms,
    default_attempts: int = 10,
) -> int:
    values = {
        "queue": database.fit(queue),
        "payload": _payload_text(message.payload),
        "id_owner": terms.owner,
        "id_object": terms.object,
        "max_retries": terms.attempts or default_attempts,
        "requeue_error": terms.requeue_error,
        "auto_delete_end": terms.auto_delete_end,
    }
    return connection.execute(jobs.insert(), values).lastrowid


def insert_linked(
    connection: sa.Connection, database: LedgerDatabase, message: Message, queue: str, terms: JobTerms
) -> int:
    # The handler's limit is not known until the job starts.
    job_id = insert(connection, database, message, queue, terms, default_attempts=0)
    link = {
        "digest": digest(message.id),
        "job_id": job_id,
        "message_id": database.fit(message.id),
        "type": database.fit(message.type),
        "limited": terms.attempts is not None,
        "created_at": tables.now(),
    }
    connection.execute(links.insert(), link)
    return job_id


def delete(connection: sa.Connection, job_ids: list[int], *, linked: bool) -> int:
    deleted = connection.execute(jobs.delete().where(jobs.c.id.in_(job_ids))).rowcount
    if linked:
        connection.execute(links.delete().where(links.c.job_id.in_(job_ids)))
    return deleted


def _payload_text(payload: Any) -> str:
    """ASCII, as PHP writes it, and so fit for a table in any character set."""
    try:
        text = json.dumps(payload, separators=(",", ":"), allow_nan=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return json.dumps({"omitted": "not JSON"})
    return text if len(text) <= tables.TEXT_BYTES else json.dumps({"omitted": fingerprint(text.encode())})
