"""The Celery layer of kombu-hermes."""
