"""The application's SQL database."""

from kombu_hermes.errors import import_extra

import_extra("sqlalchemy", "sql")
