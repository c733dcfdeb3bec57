"""Where shadow copies wait, and how what their handlers send is recorded instead."""

import contextlib
import dataclasses
import functools
import json
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from celery import Celery, uuid
from kombu.utils import json as kombu_json

from celery_hermes.brokers import AppBrokers
from kombu_hermes.emitter import log_event, withhold
from kombu_hermes.errors import SerializeError
from kombu_hermes.message import Message
from kombu_hermes.stores.values import Failure
from kombu_hermes.transport.codec.shapes import as_payload

logger = logging.getLogger("celery_hermes")

#: Private queues, which PHP never reads. The second holds only failed messages, so nothing ever runs them.
SHADOW_QUEUE = "celery-shadow"
WITHHELD_QUEUE = "celery-shadow-withheld"
_WITHHELD_SECONDS = 86400.0


@contextlib.contextmanager
def withholding(brokers: AppBrokers, handled: Message) -> Iterator[None]:
    """Within the block, emitters and Celery apps record each message and do not send it."""
    _withhold_tasks_of_all_apps()
    _withhold_tasks_of(brokers.app)
    token = withhold.set(functools.partial(_record, brokers, handled))
    try:
        yield
    finally:
        withhold.reset(token)


def _record(brokers: AppBrokers, handled: Message, message: Message) -> None:
    log_event(logger, logging.INFO, "withhold", message, None, f"by={handled.id!r:.200}")
    reason = f"Withheld: the shadow of {handled.type!r:.200} {handled.id!r:.200} would have sent it"
    failure = Failure(reason, expires_at=time.time() + _WITHHELD_SECONDS)
    broker = brokers.live()
    try:
        item = broker.pack(WITHHELD_QUEUE, message)
    except SerializeError:  # A task's own serializer may take what JSON does not.
        item = broker.pack(WITHHELD_QUEUE, dataclasses.replace(message, payload=None))
    broker.store.put_failed(WITHHELD_QUEUE, item, failure)


@functools.cache
def _withhold_tasks_of_all_apps() -> None:
    """Every task leaves through ``send_task``, and no signal can stop it."""
    send_task = Celery.send_task

    @functools.wraps(send_task)
    def send(app: Any, *args: Any, **options: Any) -> Any:
        return _send_or_withhold(app, functools.partial(send_task, app), *args, **options)

    Celery.send_task = send


@functools.cache
def _withhold_tasks_of(app: Any) -> None:
    """The worker has wrapped its own app's ``send_task``, so that one no longer asks the class."""
    app.send_task = functools.partial(_send_or_withhold, app, app.send_task)


def _send_or_withhold(app: Any, send: Callable[..., Any], /, name: str, *call: Any, **options: Any) -> Any:
    if (record := withhold.get()) is None:
        return send(name, *call, **options)
    given = dict(zip(("args", "kwargs"), call, strict=False)) | options
    payload = as_payload(given.get("args") or (), given.get("kwargs") or {})
    with contextlib.suppress(TypeError, ValueError):
        payload = json.loads(kombu_json.dumps(payload))
    message = Message(name, payload, given.get("task_id") or uuid())
    record(message)
    return app.AsyncResult(message.id)
