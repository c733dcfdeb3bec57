"""The doctor's checks of the database."""

import os
import time
from collections.abc import Iterator

import sqlalchemy as sa

from kombu_hermes.stores.checks import Finding
from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_app.sql.engines import can_skip_locked
from kombu_hermes.stores.laravel_app.sql.failed_jobs import FailedJobs

_SQLITE_SETTINGS = (
    "In config/database.php, give the sqlite connection 'transaction_mode' => 'IMMEDIATE', "
    "'busy_timeout' => 20000 and 'journal_mode' => 'wal'. transaction_mode needs Laravel 12 and PHP 8.4: "
    "for older ones, use the listener in the manual's page on Laravel's database queue."
)
_CLOCK_SECONDS = 5


def check_locking(database: Database, failed: FailedJobs) -> Iterator[Finding]:
    if not database.is_sqlite:
        if not database.run(can_skip_locked, needs_own=False):
            yield Finding(
                "warning",
                "This server has no SKIP LOCKED, so workers wait for one another.",
                "Use MySQL 8.0.1 or MariaDB 10.6, or later.",
            )
        return
    victims = sa.select(sa.func.count()).where(failed.table.c.exception.contains("database is locked"))
    if count := failed.is_there() and database.rows(victims, needs_own=False)[0][0]:
        yield Finding(
            "problem", f'{count} of the failed jobs failed with "database is locked".', _SQLITE_SETTINGS
        )
    else:
        yield Finding(
            "warning",
            "Unless PHP's transactions are IMMEDIATE, any other writer can make queue:work fail a job unrun. "
            "That setting cannot be seen from here.",
            _SQLITE_SETTINGS,
        )


def check_file(database: Database) -> Iterator[Finding]:
    path = str(database.url.database)
    for each in (path, os.path.dirname(path)) if database.is_sqlite else ():
        if not os.access(each, os.W_OK):
            yield Finding("problem", f"This user cannot write to {each}.", "Run the worker as PHP's user.")


def check_clock(database: Database, jobs: sa.Table) -> Iterator[Finding]:
    newest = database.rows(sa.select(jobs.c.created_at).order_by(jobs.c.id.desc()).limit(1), needs_own=False)
    if newest and (ahead := newest[0].created_at - time.time()) > _CLOCK_SECONDS:
        yield Finding(
            "problem",
            f"The newest job is dated {ahead:.0f} seconds ahead of this machine's clock.",
            "Synchronize the clocks: each worker judges delays and reservations by its own.",
        )
