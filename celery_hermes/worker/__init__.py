"""Fits ``celery worker`` to these transports. A worker on any other broker is left as it is."""
