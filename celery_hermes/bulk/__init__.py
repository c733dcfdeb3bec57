"""Sending one task many times."""

from celery_hermes.bulk.sending import delay_many

__all__ = ["delay_many"]
