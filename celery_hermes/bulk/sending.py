"""``delay_many``, which sends in rounds.

A round's first call is an ordinary ``apply_async``: it connects, declares and retries as the app says. The
others are stored in one batch.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from celery.canvas import Signature

from celery_hermes.bulk.copies import TaskTemplate
from celery_hermes.bulk.producers import Batching, Recording
from celery_hermes.bulk.ways import Way, way_for
from kombu_hermes.transport.base import BrokerTransport

Call = tuple[Any, dict[str, Any]]

ROUND_CALLS = 1000
#: Copies have the first call's countdown and expiry, so this is how much earlier those can fall.
ROUND_SECONDS = 0.25


def delay_many(task: Any, calls: Iterable[tuple[Any, ...] | Mapping[str, Any]], **options: Any) -> list[str]:
    """Send a task once for each call, with ``apply_async``'s options, and return the ids in order.

    An error has ``stored``: the id of each call that was surely stored, by its position in ``calls``.
    """
    if isinstance(task, Signature) or not hasattr(task, "apply_async"):
        raise TypeError(f"delay_many needs a task, not {type(task).__name__}")
    if refused := sorted(options.keys() & {"task_id", "args", "kwargs"}):
        raise TypeError(f"delay_many cannot take {refused[0]}: each call has its own")
    sender = _Sender(task, options)
    try:
        sender.send(map(_as_call, calls))
    except BaseException as error:
        with contextlib.suppress(AttributeError):  # The caller's own exception may be frozen.
            error.stored = {at: id for at, id in enumerate(sender.ids) if at not in sender.unsure}  # type: ignore[attr-defined]
        raise
    return sender.ids


def _as_call(call: object) -> Call:
    if isinstance(call, (tuple, list)):
        return tuple(call), {}
    if isinstance(call, Mapping) and not isinstance(call, Signature):
        return (), dict(call)
    raise TypeError(f"A call must be a tuple of arguments or a dict of keywords, not {type(call).__name__}")


class _Sender:
    def __init__(self, task: Any, options: dict[str, Any]) -> None:
        self.ids: list[str] = []
        #: For each call that is not known to be stored, by its position: its index in the batch.
        self.unsure: dict[int, int] = {}
        self._task = task
        self._options = options

    def send(self, calls: Iterator[Call]) -> None:
        way, app = way_for(self._task, self._options), self._task.app
        if way is Way.SINGLY:
            for each in calls:
                self.ids.append(self._apply(each))
            return
        call = next(calls, None)
        with app.producer_or_acquire() as producer:
            while call is not None:
                call = self._send_round(way, producer, call, calls)

    def _apply(self, call: Call, **options: Any) -> str:
        return str(self._task.apply_async(*call, **self._options | options).id)

    def _send_round(self, way: Way, producer: Any, first: Call, calls: Iterator[Call]) -> Call | None:
        """Return the call that starts the next round."""
        recording = Recording(producer)
        self.ids.append(self._apply(first, producer=recording))
        if recording.last is None or not isinstance(producer.connection.transport, BrokerTransport):
            return next(calls, None)
        deadline, last = time.monotonic() + ROUND_SECONDS, len(self.ids) + ROUND_CALLS - 1
        copier = (
            TaskTemplate(self._task, self._options, producer, *recording.last) if way is Way.COPIED else None
        )
        parent = self._task.app.current_worker_task if self._options.get("add_to_parent", True) else None
        batching = Batching(producer)
        try:
            for call in calls:
                if len(self.ids) >= last or time.monotonic() > deadline:
                    return call
                index = batching.count
                if copier is None:
                    id = self._apply(call, producer=batching)
                else:
                    id, message = copier.copy(*call)
                    batching.add(message, copier.route)
                    if parent:
                        parent.add_trail(self._task.AsyncResult(id))
                self.unsure[len(self.ids)] = index
                self.ids.append(id)
            return None
        finally:
            self._flush(batching.batch)  # After a bad call too: a loop would have sent those before it.

    def _flush(self, batch: Any) -> None:
        try:
            batch.flush()
        finally:
            stored = set(batch.stored)
            self.unsure = {at: index for at, index in self.unsure.items() if index not in stored}
