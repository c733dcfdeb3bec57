"""Remote control under gevent and eventlet, where Celery gives it a greenlet and a connection of its own.

That greenlet ends at its first error. Celery starts another only with a new main connection, and ours
waits out a store's fault without breaking.
"""

import functools
from collections.abc import Callable
from typing import Any

from celery.worker.pidbox import gPidbox
from kombu.exceptions import OperationalError

from kombu_hermes.errors import StoreError
from kombu_hermes.transport.complaints import Complaints

_RETRY_SECONDS = 0.5


def keep_control_alive(consumer: Any) -> None:
    for step in consumer.blueprint.order:
        if isinstance(box := getattr(step, "box", None), gPidbox):
            box.loop = functools.partial(_listen, box, box.loop)


def _listen(box: Any, loop: Callable[[Any], None], consumer: Any) -> None:
    complaints = Complaints()
    while True:
        try:
            return loop(consumer)
        except (StoreError, OperationalError) as error:
            complaints.log(error)
        if box._node_shutdown is None or box._node_shutdown.wait(_RETRY_SECONDS):
            return None
