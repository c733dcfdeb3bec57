"""``delay_many``, which sends in rounds.

A round's first call is an ordinary ``apply_async``. The others are stored in one batch.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from celery.canvas import Signature

from celery_hermes.bulk.copies import TaskTemplate
from celery_hermes.bulk.outbox import Outbox
from celery_hermes.bulk.producers import Holding, Recording
from celery_hermes.bulk.ways import Way, way_for
from kombu_hermes.transport.base import BrokerTransport

Call = tuple[Any, dict[str, Any]]

ROUND_CALLS = 1000
ROUND_BYTES = 8 * 1024 * 1024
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
            error.stored = sender.stored()  # type: ignore[attr-defined]
        raise
    return sender.ids


def _as_call(call: object) -> Call:
    if isinstance(call, (tuple, list)):
        return tuple(call), {}
    if isinstance(call, Mapping) and not isinstance(call, Signature):
        return (), dict(call)
    raise TypeError(f"A call must be a tuple of arguments or a dict of keywords, not {type(call).__name__}")


class _Sender:
    """Sends the calls of one ``delay_many``, and gathers their ids."""

    def __init__(self, task: Any, options: dict[str, Any]) -> None:
        self.ids: list[Any] = []
        self._outbox: Outbox | None = None
        self._task = task
        self._app = task.app
        self._options = options

    def send(self, calls: Iterator[Call]) -> None:
        way = way_for(self._task, self._options)
        if way is Way.SINGLY:
            for each in calls:
                self.ids.append(self._apply(each))
            return
        call = next(calls, None)
        while call is not None:
            call = self._send_round(way, call, calls)

    def stored(self, start: int = 0) -> dict[int, Any]:
        """The ids of the calls that are known to be stored, by their positions."""
        unsent = {position for position, _, _ in self._outbox.unsent} if self._outbox else set()
        return {at: id for at, id in enumerate(self.ids[start:], start) if at not in unsent}

    def _apply(self, call: Call, **options: Any) -> Any:
        """The id, or None from a task class that puts the call off and returns no result."""
        if options := self._options | options:
            result = self._task.apply_async(*call, **options)
        else:
            result = self._task.delay(*call[0], **call[1])
        return getattr(result, "id", None)

    def _send_round(self, way: Way, first: Call, calls: Iterator[Call]) -> Call | None:
        """Return the call that starts the next round."""
        outbox = copier = None
        with self._app.producer_or_acquire() as producer:
            recording = Recording(producer)
            self.ids.append(self._apply(first, producer=recording))
            if recording.first and isinstance(producer.connection.transport, BrokerTransport):
                outbox = self._outbox = Outbox(recording.first[1])
                if way is Way.COPIED:
                    copier = TaskTemplate(self._task, self._options, producer, *recording.first)
        if outbox is None:
            return next(calls, None)
        ids, start, deadline = self.ids, len(self.ids), time.monotonic() + ROUND_SECONDS
        last = start + ROUND_CALLS - 1
        try:
            for call in calls:
                if len(ids) >= last or outbox.size >= ROUND_BYTES or time.monotonic() > deadline:
                    return call
                if copier is None:
                    id = self._build(call, outbox)
                else:
                    id, message = copier.copy(*call)
                    outbox.add(len(ids), message, copier.route)
                ids.append(id)
            return None
        finally:
            self._store(outbox, start)  # After a bad call too: a loop would have sent those before it.

    def _build(self, call: Call, outbox: Outbox) -> Any:
        with self._app.producer_or_acquire() as producer:
            holding = Holding(producer)
            id = self._apply(call, producer=holding, add_to_parent=False)
        outbox.declare(holding.entities)
        for number, publish in enumerate(holding.publishes):
            outbox.add(None if number else len(self.ids), *publish)
        return id

    def _store(self, outbox: Outbox, start: int) -> None:
        try:
            if outbox.unsent:
                with self._app.producer_or_acquire() as producer:
                    outbox.store(producer)
        finally:
            if self._options.get("add_to_parent", True) and (parent := self._app.current_worker_task):
                for id in self.stored(start).values():
                    parent.add_trail(self._task.AsyncResult(id))
