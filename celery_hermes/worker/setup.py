"""What is checked and changed once, before the worker starts its pool."""

from typing import Any

from celery.worker.consumer import Gossip, Mingle

from celery_hermes.extension import Hermes, hermes_of
from celery_hermes.handler_task import extension_of
from celery_hermes.worker.forwarding import check_forwarding, target_of
from celery_hermes.worker.request import with_settling
from celery_hermes.worker.step import HermesStep
from kombu_hermes.errors import ConfigurationError
from kombu_hermes.options import Options
from kombu_hermes.transport.transport import Transport


def set_up(worker: Any) -> None:
    app, hermes = worker.app, hermes_of(worker.app)
    options = app.connection_for_read().transport.broker.options
    for step in (Mingle, Gossip):
        step.compatible_transports = {*step.compatible_transports, Transport.driver_type}
    for task in app.tasks.values():
        task.Request = with_settling(task.Request)
    app.steps["consumer"].add(HermesStep)
    if hermes is None:
        return
    for type in hermes.handlers.types():
        if not extension_of(app.tasks[type]):
            raise ConfigurationError(f"{type!r} has both a handler and a plain task. Keep one of them")
    check_forwarding(hermes, options)
    if hermes.shutdown:
        hermes.broker.shutdown_signal(hermes.shutdown)
    if celery_info := getattr(worker, "extra_info", None):
        worker.extra_info = lambda: (celery_info() or "") + _banner(hermes, options)


def _banner(hermes: Hermes, options: Options) -> str:
    shared = [
        queue for queue in hermes.app.amqp.queues.consume_from if options.priority_of(queue) is not None
    ]
    shared.sort(key=lambda queue: -(options.priority_of(queue) or 0))
    lines = ["", "[hermes]"]
    for queue in shared:
        rest = target_of(hermes, options, queue) or "failed"
        lines.append(f"  . queue {queue}, priority {options.priority_of(queue)}; other types go to {rest}")
    lines += [f"  . handles {type}" for type in sorted(hermes.app.tasks) if not type.startswith("celery.")]
    return "\n".join(lines) + "\n"
