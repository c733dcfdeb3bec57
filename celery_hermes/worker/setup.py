"""What is checked and changed once, before the worker starts its pool."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from celery.apps.worker import Worker
from celery.concurrency import get_implementation, prefork, solo
from celery.worker.consumer import Gossip, Mingle

from celery_hermes.brokers import is_ours
from celery_hermes.extension import Hermes, hermes_of
from celery_hermes.handler_task import runner_of
from celery_hermes.limits.declared import DeclaredLimits
from celery_hermes.patches.celery import has_chosen_queues
from celery_hermes.worker.forking import guard_forks
from celery_hermes.worker.forwarding import check_forwarding, target_of
from celery_hermes.worker.in_pool import worker_apps, wrap_task
from celery_hermes.worker.step import HermesStep
from kombu_hermes.errors import ConfigurationError, HermesError
from kombu_hermes.options import Options
from kombu_hermes.transport.transport import Transport


def before_queues_are_chosen(worker: Any, named_queues: object) -> None:
    """Add the shared queues now, so that -Q and -X act on them."""
    with _refusing_to_start():
        _add_shared_queues(worker.app, named_queues)


def prepare(worker: Any) -> None:
    app, hermes = worker.app, hermes_of(worker.app)
    with _refusing_to_start():
        DeclaredLimits(app)
    if hermes is None and not is_ours(app.connection_for_read()):
        return
    is_embedded = not isinstance(worker, Worker)  # As in Celery's test fixtures. It sends no celeryd_init.
    with _refusing_to_start():
        if is_embedded:
            _add_shared_queues(app)
        options = app.connection_for_read().transport.broker.options
        if hermes:
            _check(hermes, options)
            _check_pool(hermes, worker.pool_cls)
    for step in (Mingle, Gossip):
        step.compatible_transports = {*step.compatible_transports, Transport.driver_type}
    for task in app.tasks.values():
        wrap_task(task)
    guard_forks()
    worker_apps.append(app)
    app.steps["consumer"].add(HermesStep)
    if hermes and not is_embedded:
        celery_info = worker.extra_info
        worker.extra_info = lambda: (celery_info() or "") + _banner(hermes, options)


def _add_shared_queues(app: Any, named_queues: object = None) -> None:
    if hermes := hermes_of(app):
        queues = app.amqp.queues
        own = set(queues)
        for name in hermes.brokers.options.shared_queues():
            queue = queues[name] if name in queues else queues.add(queues.new_missing(name))
            if not has_chosen_queues(queues):
                queues.select_add(queue)
        if not named_queues and (added := set(queues) - own):
            app.control.purge = app.control.discard_all = functools.partial(_purge_sparing, added, app)


def _purge_sparing(spared: set[str], app: Any, connection: Any = None) -> int:
    """For --purge, and for a task that purges. The app has these queues only because PHP fills them."""
    own = [queue for name, queue in app.amqp.queues.consume_from.items() if name not in spared]
    with app.connection_or_acquire(connection) as acquired:
        return int(app.amqp.TaskConsumer(acquired, queues=own).purge()) if own else 0


def _check(hermes: Hermes, options: Options) -> None:
    for type in hermes.handlers.types():
        if not runner_of(hermes.app.tasks[type]):
            raise ConfigurationError(f"{type!r} has both a handler and a plain task. Keep one of them")
    check_forwarding(hermes, options)
    if hermes.shutdown:
        hermes.brokers.use(lambda broker: broker.shutdown_signal(hermes.shutdown or True))


def _check_pool(hermes: Hermes, pool: Any) -> None:
    is_spawned = hermes.app.conf.get("worker_pool_start_method") not in (None, "fork")
    has_own_code = hermes.handlers.types() or hermes.supervisor.watches_plain_tasks
    if is_spawned and has_own_code and issubclass(get_implementation(pool), prefork.TaskPool):
        raise ConfigurationError(
            "A spawned pool process lacks the app's handlers, hooks and ledger. "
            "Set worker_pool_start_method to 'fork', or use another pool"
        )
    has_shadows = hermes.handlers.has_shadows()
    is_solo = issubclass(get_implementation(pool), solo.TaskPool)
    if has_shadows and is_solo and hermes.broker.store.browser is None:
        raise ConfigurationError(
            f"On {hermes.broker.scheme}://, a shadow handler in the solo pool would hold up PHP's messages. "
            "Use another pool"
        )


@contextlib.contextmanager
def _refusing_to_start() -> Iterator[None]:
    """Celery logs any other exception from a signal's receiver, and starts all the same."""
    try:
        yield
    except HermesError as error:
        raise SystemExit(f"The worker cannot start: {error}") from error


def _banner(hermes: Hermes, options: Options) -> str:
    shared = [
        queue for queue in hermes.app.amqp.queues.consume_from if options.priority_of(queue) is not None
    ]
    shared.sort(key=lambda queue: -(options.priority_of(queue) or 0))
    lines = ["", "[hermes]"]
    for queue in shared:
        rest = target_of(hermes, options, queue) or "failed"
        lines.append(f"  . queue {queue}, priority {options.priority_of(queue)}; other types go to {rest}")
    for type in sorted(hermes.app.tasks):
        if not type.startswith("celery."):
            lines.append(f"  . {'shadows' if hermes.shadows(type) else 'handles'} {type}")
    return "\n".join(lines) + "\n"
