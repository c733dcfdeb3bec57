"""Celery's chord hooks: the part that returns last sends the body."""

import logging
import math
from typing import Any

from celery import states
from celery.backends.base import KeyValueStoreBackend
from celery.canvas import maybe_signature
from celery.exceptions import ChordError
from celery.result import GroupResult, allow_join_result
from kombu.utils.encoding import ensure_bytes

from celery_hermes.backend.chord_counter import ChordCounter
from celery_hermes.backend.result_files import ResultFiles
from celery_hermes.patches.celery import is_generated, publish_as_callback

logger = logging.getLogger("celery_hermes")


class ChordBackend(KeyValueStoreBackend):  # type: ignore[misc]
    """The part of the backend that counts a chord's parts, and sends its body."""

    _files: ResultFiles

    def apply_chord(self, header_result_args: tuple[str, Any], body: Any, **_: Any) -> None:
        """Save a header that has nested groups, since its parts do not say how they were nested."""
        results = header_result_args[1]
        if not is_generated(results) and any(isinstance(each, GroupResult) for each in results):
            header = self.app.GroupResult(*header_result_args)
            lifetime = self.expires and self._chord_lifetime and max(self.expires, self._chord_lifetime)
            value = ensure_bytes(self.encode({"result": header.as_tuple()}))
            self._files.put(self._files.path(self.get_key_for_group(header.id)), value, lifetime)

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        self._counter(group_id).set_size(chord_size)

    def add_to_chord(self, group_id: str, result: Any) -> None:
        self._counter(group_id).grow()

    def on_chord_part_return(self, request: Any, state: str, result: Any, **_: Any) -> None:
        if not request.group or not request.id:
            return
        counter = self._counter(request.group)
        outcome = [request.group_index, request.id, state, self.encode_result(result, state)]
        if counter.record(str(request.id), ensure_bytes(self.encode(outcome))):
            with counter.locked() as outcomes:
                if outcomes is not None:
                    self._finish(request, counter, outcomes)

    def can_complete_chord(self, group_id: str) -> bool:
        """Whether a part that runs again would still count."""
        return self._counter(group_id).exists()

    def _finish(self, request: Any, counter: ChordCounter, outcomes: list[bytes]) -> None:
        """A chord that fails keeps its count, so that replaying the parts that failed completes it."""
        body = maybe_signature(request.chord, app=self.app)
        stage = "Join"
        try:
            values = self._join(request.group, outcomes)
            stage = "Callback"
            publish_as_callback(self.app, body.delay, values)
        except Exception as error:
            if not counter.has_failed():
                logger.exception("Chord %r raised: %r", request.group, error)
                if not isinstance(error, ChordError):
                    error = _chord_error(f"{stage} error: {error!r}", error)
                self.chord_error_from_stack(body, error)
                counter.mark_failed()
        else:
            counter.delete()

    def _join(self, group_id: str, outcomes: list[bytes]) -> Any:
        if (header := self.restore_group(group_id)) is not None:
            with allow_join_result():
                return header.join_native(timeout=self.app.conf.result_chord_join_timeout)
        parts = sorted(map(self.decode, outcomes), key=lambda part: math.inf if part[0] is None else part[0])
        values = []
        for _, task_id, state, value in parts:
            if state in states.EXCEPTION_STATES:
                value = self.exception_to_python(value)
            if state in states.PROPAGATE_STATES:
                raise _chord_error(f"Dependency {task_id} raised {value!r}", value)
            values.append(value)
        return values

    def _counter(self, group_id: str) -> ChordCounter:
        return ChordCounter(self._files, self.get_key_for_chord(group_id), self._chord_lifetime)

    @property
    def _chord_lifetime(self) -> Any:
        return self.prepare_expires(self.app.conf.get("result_chord_expires"))


def _chord_error(message: str, cause: Any) -> Any:
    error = ChordError(message)
    error.__cause__ = cause if isinstance(cause, Exception) else None
    return error
