"""The ``hermes://`` result backend. Celery finds it by its entry point."""

from celery_hermes.backend.backend import HermesBackend

__all__ = ["HermesBackend"]
