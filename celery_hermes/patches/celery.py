"""What this project needs of Celery beyond its public interface."""

import functools
import time
from collections.abc import Callable
from typing import Any

import celery
from celery.utils.functional import _regen

_VERSION = tuple(celery.VERSION[:2])


# The app


def has_chosen_queues(queues: Any) -> bool:
    """Whether -Q or -X has been applied. ``consume_from`` looks the same if they name every queue."""
    return queues._consume_from is not None


def new_task_sender(amqp: Any) -> Callable[..., Any]:
    """What ``amqp.send_task_message`` would be, for a wrapper that has taken that attribute's place."""
    sender: Callable[..., Any] = amqp._create_task_sender()
    return sender


def dumps_arguments(task: Any) -> bool:
    """From 5.7, ``apply_async`` turns the models given to a ``pydantic=True`` task into plain data."""
    return getattr(task, "_dump_pydantic_arguments", None) is not None


def publish_as_callback(app: Any, publish: Callable[..., Any], *args: Any) -> None:
    """From 5.7, Celery's own backends send a chord's body under a more patient retry policy."""
    if _VERSION >= (5, 7):
        app.amqp._retry_publish(publish, *args)
    else:
        publish(*args)


# Results


def is_generated(results: object) -> bool:
    """Whether a chord's header is a generator, which must stay unread until Celery sends it."""
    return isinstance(results, _regen)


def cached_meta(result: Any) -> dict[str, Any] | None:
    """What an AsyncResult remembers. Its public attributes would read the backend instead."""
    meta: dict[str, Any] | None = result._cache
    return meta


def deliver_meta(result: Any, meta: dict[str, Any]) -> None:
    """Make an AsyncResult ready, and call its callbacks, as Celery's own asynchronous backends do."""
    result._maybe_set_cache(meta)


def wait_for_chord_reservation(backend: Any) -> None:
    """From 5.7, the Redis backend reserves the sending of a chord's body for the part that completes it.

    If that part dies, its next run finds the reservation and returns, so nobody would send the body.
    It must count again until the body has been sent, or the reservation has expired and is its own.
    """
    if _VERSION < (5, 7):
        return
    count_part = backend._chord_part_return_script

    def count_until_decided(**kwargs: Any) -> Any:
        while True:
            reply = returned, added, size, is_ours = count_part(**kwargs)
            if is_ours or not size or returned != int(size) + int(added or 0):
                return reply
            time.sleep(0.2)

    backend._chord_part_return_script = count_until_decided


class KeyValueHooks:
    """A mixin for a key-value backend, which gives public names to two of its private methods."""

    def set_in_state(self, key: str, value: bytes | str, state: str) -> None:
        """``set``, with the task's state, on which the lifetime of its result depends."""
        raise NotImplementedError

    def _set_with_state(self, key: str, value: bytes | str, state: str) -> None:
        self.set_in_state(key, value, state)

    def warn_if_eager(self) -> None:
        self._ensure_not_eager()  # type: ignore[attr-defined]


# The worker


def wait_for_control_shutdown(box: Any, seconds: float) -> bool:
    """Whether the greenlet for remote control has been told to stop, or is within so many seconds."""
    return box._node_shutdown is None or bool(box._node_shutdown.wait(seconds))


class RepeatsChordParts:
    """From 5.7, a task whose process died after storing its result is acked, and never run again.

    A chord counts its part only after that, so it would wait for ever.
    """

    def _success_was_stored(self: Any) -> Any:
        runs_again = self.chord and self.task.acks_late and self.task.reject_on_worker_lost
        return False if runs_again else super()._success_was_stored()  # type: ignore[misc]


class RevokeHook:
    """A mixin for a Request. Celery has no hook for a revoke, and writes its result in the event loop."""

    def on_revoked(self, announce: Callable[[], None]) -> None:
        """``announce`` does what Celery would have done: the event, the result, the ack and the signal."""
        raise NotImplementedError

    def _announce_revoked(self, *args: Any, **kwargs: Any) -> None:
        self._already_revoked = True
        self.on_revoked(functools.partial(super()._announce_revoked, *args, **kwargs))  # type: ignore[misc]
