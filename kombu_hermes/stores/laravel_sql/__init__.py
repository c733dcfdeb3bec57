"""Laravel's database queue. tables.py has the map of our own tables."""

from kombu_hermes.errors import import_extra

import_extra("sqlalchemy", "sql")
