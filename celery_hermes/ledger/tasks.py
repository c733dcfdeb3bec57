"""Records the plain tasks that an app publishes."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from celery_hermes.patches.celery import new_task_sender
from kombu_hermes.message import Message
from kombu_hermes.transport.codec.shapes import as_payload


def record_published(app: Any, recording: Callable[[Message, str], AbstractContextManager[Message]]) -> None:
    """Celery's publish signals name no app, swallow errors and miss a failed publish, so wrap its sender."""
    amqp = app.amqp
    sender = functools.cache(
        functools.partial(new_task_sender, amqp)
    )  # Made on first use, as it reads the settings.

    def send_task_message(producer: Any, name: str, task: Any, **options: Any) -> Any:
        if name.startswith("celery."):  # Workers do not record Celery's own tasks.
            return sender()(producer, name, task, **options)
        queue = options.get("queue") or options.get("routing_key") or amqp.default_queue
        with recording(_as_message(name, task), getattr(queue, "name", queue)):
            return sender()(producer, name, task, **options)

    amqp.send_task_message = send_task_message


def _as_message(name: str, task: Any) -> Message:
    if isinstance(task.body, dict):  # Protocol 1.
        fields, args, kwargs = task.body, task.body["args"], task.body["kwargs"]
    else:
        fields, (args, kwargs, _) = task.headers, task.body
    return Message(name, as_payload(args, kwargs), str(fields["id"]), retries=fields["retries"] or 0)
