"""How much of Celery's work the calls of one task can share."""

import enum
from collections.abc import Mapping
from typing import Any

from celery import Task, signals
from celery.app.routes import MapRoute

from celery_hermes.limits.task import LimitedTask
from celery_hermes.patches.celery import dumps_arguments
from kombu_hermes.emitter import withhold

_SIGNALS = (signals.before_task_publish, signals.after_task_publish, signals.task_sent)
_SENDERS = frozenset(["apply_async", "delay"])


class Way(enum.Enum):
    """How the messages of one task are built and stored."""

    #: Something takes a call for stored once it returns: a unique key, a ledger row, or a user's subclass.
    SINGLY = enum.auto()
    #: Something must see each call, so Celery builds each message. They are stored together.
    BUILT = enum.auto()
    #: The messages differ only in their ids and arguments, so they are copies of one that Celery built.
    COPIED = enum.auto()


def way_for(task: Any, options: Mapping[str, Any]) -> Way:
    app = task.app
    # Most tasks are reached through a proxy, which hides their class from type().
    owners = [each for each in task.__class__.__mro__ if not _SENDERS.isdisjoint(vars(each))]
    if (
        app.conf.task_always_eager
        or withhold.get()
        # The caller's producer may be in a batch of its own.
        or any(map(options.get, ("producer", "publisher", "connection")))
        or not _SENDERS.isdisjoint(vars(task))
        or not {Task, LimitedTask}.issuperset(owners)
        or (isinstance(task, LimitedTask) and task.unique_limit())
        or not _is_stock(app.amqp.send_task_message)
    ):
        return Way.SINGLY
    # In a worker, the app's own send_task is our wrapper, which changes no message.
    send_task = type(app).send_task if vars(app).get("waits_for_store") else app.send_task
    steps = (Task.apply_async, task.shadow_name, send_task, app.amqp.create_task_message)
    router = options.get("router") or app.amqp.router
    if (
        any(each.receivers for each in _SIGNALS)
        or app.conf.task_send_sent_event
        or app.conf.task_protocol != 2
        or dumps_arguments(task)
        or not all(map(_is_stock, (*steps, router.route, app.backend.on_task_call)))
        or not all(type(each) is MapRoute for each in router.routes)
    ):
        return Way.BUILT
    return Way.COPIED


def _is_stock(function: object) -> bool:
    """Whether it is Celery's own, and no tracer has wrapped it."""
    module = getattr(function, "__module__", None) or ""
    return module.startswith("celery.") and not hasattr(function, "__wrapped__")
