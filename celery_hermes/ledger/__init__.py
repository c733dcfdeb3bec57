"""A mirror of jobs and workers in SQL, in RabbitRun's tables."""

from kombu_hermes.errors import import_extra

import_extra("sqlalchemy", "ledger")

from celery_hermes.ledger.attempts import Attempt  # noqa: E402
from celery_hermes.ledger.ledger import Ledger  # noqa: E402

__all__ = ["Attempt", "Ledger"]
