"""Lets a worker start on a full disk, since it may be the only one that can drain it."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from celery.worker.consumer import Control, Gossip, Mingle
from kombu.exceptions import OperationalError

from kombu_hermes.errors import StoreError, StoreUnavailable

logger = logging.getLogger("celery_hermes")

_RETRY_SECONDS = 5.0


def start_without_room(consumer: Any) -> None:
    """These steps each write a queue of their own, and the tasks need none of them."""
    for step in consumer.blueprint.order:
        if isinstance(step, (Control, Gossip, Mingle)):
            step.start = functools.partial(_start, step, step.start)


def _start(step: Any, start: Callable[[Any], None], consumer: Any, *, is_retry: bool = False) -> None:
    connection = consumer.connection

    def retry() -> None:
        if consumer.connection is connection and not consumer.blueprint.shutdown_complete.is_set():
            _start(step, start, consumer, is_retry=True)

    try:
        start(consumer)
    except OperationalError as error:
        # kombu has given up on a publish, and Celery before 5.7 would end the worker.
        raise StoreUnavailable(str(error)) from error
    except StoreError as error:
        if not is_retry:
            if isinstance(error, StoreUnavailable):  # Celery reconnects, and starts every step again.
                raise
            logger.error("The worker starts without its %s step: %s", step.alias, error)
        if not isinstance(step, Mingle):  # A greeting is of use only at the start.
            step.stop(consumer)
            consumer.timer.call_after(_RETRY_SECONDS, retry)
