"""Laravel's Redis queue. keys.py has the map of keys."""

from kombu_hermes.errors import import_extra

import_extra("redis", "redis")
