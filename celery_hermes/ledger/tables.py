"""RabbitRun's two tables as it defines them, and one of ours beside them."""

from datetime import datetime, timezone

import sqlalchemy as sa

WAITING, PROCESSING, CANCELED, ERROR, SUCCESS = STATUSES = (
    "waiting",
    "processing",
    "canceled",
    "error",
    "success",
)
#: The status of a worker that may take jobs. Any other pauses it.
RUNNING = 1
NAME_LENGTH = 255
NOTE_LENGTH = 4000
TEXT_BYTES = 65535
MAX_ID = 2**63 - 1
MAX_COUNT = 2**31 - 1

_metadata = sa.MetaData()
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # SQLite numbers only an INTEGER key.


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(
        name, _metadata, *parts, sqlite_autoincrement=True, mysql_charset="utf8mb4", mariadb_charset="utf8mb4"
    )


jobs = _table(
    "jobs",
    sa.Column("id", _ID, primary_key=True),
    sa.Column("queue", sa.String(NAME_LENGTH), nullable=False),
    sa.Column("payload", sa.Text, nullable=False),
    # These two count failed attempts, and the attempts allowed.
    sa.Column("retries", sa.Integer, nullable=False, server_default=sa.text("0")),
    sa.Column("max_retries", sa.Integer, nullable=False, server_default=sa.text("10")),
    sa.Column("requeue_error", sa.Boolean, server_default=sa.true()),
    sa.Column("last_error", sa.Text),
    sa.Column("status_desc", sa.Text),
    sa.Column("id_owner", sa.BigInteger),
    sa.Column("id_object", sa.BigInteger),
    sa.Column("auto_delete_end", sa.Boolean, server_default=sa.false()),
    sa.Column("status", sa.Enum(*STATUSES, create_constraint=True), server_default=WAITING),
    sa.Column("start_at", sa.DateTime),
    sa.Column("end_at", sa.DateTime),
    sa.Index("idx_id_object", "id_object"),
    sa.Index("idx_queue", "queue"),
    sa.Index("idx_id_owner", "id_owner"),
)

monitor = _table(
    "rabbit_monitor",
    sa.Column("id", _ID, primary_key=True),
    sa.Column("name", sa.String(NAME_LENGTH), nullable=False),
    sa.Column("status", sa.Integer, nullable=False, server_default=sa.text("0")),
    sa.Column("jobID", sa.String(NAME_LENGTH)),
    sa.Column("groupName", sa.String(NAME_LENGTH), nullable=False),
    sa.Column("modifiedAt", sa.DateTime),
)

#: Finds the row of a message that does not carry its row's id, as RabbitRun's do.
links = _table(
    "hermes_messages",
    sa.Column("digest", sa.CHAR(64), primary_key=True),
    sa.Column("job_id", sa.BigInteger, nullable=False),
    sa.Column("message_id", sa.String(NAME_LENGTH), nullable=False),
    sa.Column("type", sa.String(NAME_LENGTH), nullable=False),
    # The sender chose the row's max_retries. Otherwise that column mirrors the handler's.
    sa.Column("limited", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Index("idx_hermes_job_id", "job_id"),
)


def now() -> datetime:
    """UTC, as a DATETIME holds it."""
    return datetime.now(timezone.utc).replace(tzinfo=None, microsecond=0)
