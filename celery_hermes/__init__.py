"""The Celery side of kombu-hermes. Importing this prepares the workers that use one of its transports."""

from celery import signals

from celery_hermes import worker
from celery_hermes.errors import HandlerFailed
from celery_hermes.extension import Hermes

__all__ = ["HandlerFailed", "Hermes"]

signals.celeryd_init.connect(worker.before_queues_are_chosen)
signals.worker_init.connect(worker.prepare)
signals.worker_process_init.connect(worker.prepare_pool_process)
