"""The base class of a task that has limits."""

import functools
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from celery import Task, uuid
from celery.utils.time import maybe_make_aware

from celery_hermes.brokers import brokers_of
from celery_hermes.limits import keys, unique
from celery_hermes.limits.rules import Limit, Unique, limits_of
from kombu_hermes.emitter import withhold
from kombu_hermes.message import Message
from kombu_hermes.transport.codec.shapes import as_call, as_payload

#: Celery gives one of these to a retry, a callback and each member of a canvas. Somebody waits for that id.
_AWAITED = ("retries", "group_id", "chord", "chain", "link", "link_error", "reply_to", "parent_id")


class LimitedTask(Task):  # type: ignore[misc]
    """A task with ``limits``. It acks late, since its limits last as long as its message is held."""

    limits: Sequence[Limit] = ()
    acks_late = True

    def apply_async(
        self, args: Any = None, kwargs: Any = None, task_id: str | None = None, *rest: Any, **options: Any
    ) -> Any:
        send = functools.partial(super().apply_async, args, kwargs)
        limit = self.unique_limit()
        is_sent = not (self.app.conf.task_always_eager or withhold.get())
        if limit is None or not is_sent or any(map(options.get, _AWAITED)):
            return send(task_id, *rest, **options)
        id, results = task_id or uuid(), []
        key = self.unique_key(limit, lambda: self.arguments_of(args or (), kwargs or {}))
        options["headers"] = {**(options.get("headers") or {}), unique.HEADER: key}
        queue = options.get("queue") or getattr(self, "queue", None)
        route = self.app.amqp.router.route({"queue": queue} if queue else {}, self.name, args, kwargs, self)
        first = unique.send_once(
            brokers_of(self.app).live(),
            key,
            id,
            route["queue"].name,
            self._expiry(options.get("expires", self.expires)),
            lambda: results.append(send(id, *rest, **options)),
        )
        return results[0] if first is None else self.AsyncResult(first)

    def send_message(self, message: Message, queue: str, send: Callable[[], object]) -> str | None:
        """For a message that does not come from ``apply_async``. Gives the id of the one it would repeat."""
        if (limit := self.unique_limit()) is None or message.retries:
            send()
            return None
        key = self.unique_key(limit, lambda: self.arguments_in(message.payload))
        return unique.send_once(brokers_of(self.app).live(), key, message.id, queue, None, send)

    def unique_limit(self) -> Unique | None:
        return next((each for each in limits_of(self) if isinstance(each, Unique)), None)

    def unique_key(self, limit: Unique, arguments: Callable[[], keys.Arguments]) -> str:
        return keys.digest(self.name, keys.key_of(limit, arguments))

    def arguments_of(self, args: Any, kwargs: Any) -> keys.Arguments:
        if hasattr(self, "handler_runner"):
            return keys.of_payload(as_payload(args, kwargs))
        return keys.of_call(self, args, kwargs)

    def arguments_in(self, payload: Any) -> keys.Arguments:
        if hasattr(self, "handler_runner"):
            return keys.of_payload(payload)
        return keys.of_call(self, *as_call(payload))

    def _expiry(self, expires: Any) -> float | None:
        if isinstance(expires, datetime):
            return float(maybe_make_aware(expires, self.app.timezone).timestamp())
        return time.time() + expires if isinstance(expires, (int, float)) else None
