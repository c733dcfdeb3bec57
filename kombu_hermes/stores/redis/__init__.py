"""Hermes's Redis queues, and the connection code that every Redis store shares."""

from kombu_hermes.errors import import_extra

import_extra("redis", "redis")
