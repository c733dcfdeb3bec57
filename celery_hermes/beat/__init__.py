"""Recurring tasks with no leader: ``beat_scheduler = "hermes"``."""

from celery_hermes.beat.scheduler import HermesScheduler

__all__ = ["HermesScheduler"]
