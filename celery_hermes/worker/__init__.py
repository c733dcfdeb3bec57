"""Fits ``celery worker`` to these transports. A worker on any other broker is left as it is."""

import contextlib
from collections.abc import Iterator
from typing import Any

from celery import current_app

from celery_hermes.extension import hermes_of, is_ours
from celery_hermes.handler_task import extension_of
from celery_hermes.oversight import is_overseen, oversee_plain_task
from kombu_hermes.errors import HermesError


def before_queues_are_chosen(instance: Any, **_: Any) -> None:
    """Only here can -Q and -X still act on the shared queues. An embedded worker sends no such signal."""
    with _refusing_to_start():
        _add_shared_queues(instance.app)
    instance.has_shared_queues = True


def prepare(sender: Any, **_: Any) -> None:
    app = sender.app
    if hermes_of(app) is None and not is_ours(app.connection_for_read()):
        return
    from celery_hermes.worker.setup import set_up  # Producers and commands never need Celery's worker.

    with _refusing_to_start():
        if not getattr(sender, "has_shared_queues", False):
            _add_shared_queues(app)
        set_up(sender)
        _oversee_plain_tasks(app)


def prepare_pool_process(**_: Any) -> None:
    """For a process that was spawned, not forked."""
    _oversee_plain_tasks(current_app)


def _add_shared_queues(app: Any) -> None:
    if hermes := hermes_of(app):
        queues = app.amqp.queues
        for name in hermes.broker.options.shared_queues():
            queue = queues[name] if name in queues else queues.add(queues.new_missing(name))
            if queues._consume_from is None:
                queues.select_add(queue)


def _oversee_plain_tasks(app: Any) -> None:
    if (hermes := hermes_of(app)) and is_overseen(hermes):
        for name, task in app.tasks.items():
            if not name.startswith("celery.") and not extension_of(task):
                oversee_plain_task(hermes, task)


@contextlib.contextmanager
def _refusing_to_start() -> Iterator[None]:
    """Celery logs any other exception from a signal's receiver, and starts all the same."""
    try:
        yield
    except HermesError as error:
        raise SystemExit(f"The worker cannot start: {error}") from error
