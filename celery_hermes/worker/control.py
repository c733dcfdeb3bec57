"""Remote control under gevent and eventlet, where Celery gives it a greenlet and a connection of its own.

That greenlet ends at its first error. Celery starts another only with a new main connection, and ours
waits out a store's fault without breaking.
"""

import functools
from collections.abc import Callable
from typing import Any

from celery.worker.consumer import Control
from celery.worker.pidbox import gPidbox
from kombu.exceptions import OperationalError

from celery_hermes.patches.celery import wait_for_control_shutdown
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError

_RETRY_SECONDS = 0.5


def keep_control_alive(consumer: Any) -> None:
    for step in consumer.blueprint.order:
        if isinstance(step, Control) and isinstance(box := step.box, gPidbox):
            box.loop = functools.partial(_listen, box, box.loop)


def _listen(box: Any, loop: Callable[[Any], None], consumer: Any) -> None:
    errors = ErrorLog()
    while True:
        try:
            return loop(consumer)
        except (StoreError, OperationalError) as error:
            errors.log(error)
        if wait_for_control_shutdown(box, _RETRY_SECONDS):
            return None
