"""The Celery task that stands for all the handlers of one type."""

import types
from typing import Any, NoReturn

from celery_hermes.handlers import Handlers
from celery_hermes.limits.rules import Unique
from celery_hermes.limits.task import LimitedTask
from celery_hermes.running.handler_runner import HandlerRunner
from celery_hermes.running.job import current_run
from kombu_hermes.errors import NotSupported
from kombu_hermes.message import Message
from kombu_hermes.transport.codec.shapes import as_payload

#: The header in which ``Hermes.send`` gives an eager task its message.
EAGER_MESSAGE = "hermes_message"

#: Whatever goes wrong, the message is requeued or goes to failed. The last three are new in Celery 5.7.
_NEVER_LOSE = {
    "acks_late": True,
    "reject_on_worker_lost": True,
    "acks_on_failure_or_timeout": False,
    "acks_on_failure": False,
    "acks_on_timeout": False,
    "retry_on_worker_lost": False,
}


def runner_of(task: Any) -> HandlerRunner | None:
    """None for a plain task."""
    return getattr(task, "handler_runner", None)


def is_shadow(task: Any) -> bool:
    return getattr(task, "runs_shadow_copies", False)


def update_task(app: Any, handlers: Handlers, runner: HandlerRunner, type: str) -> None:
    """Make the finalized app's task match the type's handlers. A plain task of that name stays."""
    if runner_of(app.tasks.get(type)):
        del app.tasks[type]
    if handlers.of(type) and type not in app.tasks:
        options: dict[str, Any] = _NEVER_LOSE | {
            "typing": False,
            "retry": _refuse_retry,
            "handler_runner": runner,
        }
        options |= handlers.task_options(type)
        if handlers.are_shadows(type):
            options |= _shadow_options(options)
        if options.get("limits") and not issubclass(base := options.get("base") or app.Task, LimitedTask):
            options["base"] = types.new_class(base.__name__, (LimitedTask, base))
        app.task(name=type, bind=True, shared=False, lazy=False, **options)(_run)


def _shadow_options(options: dict[str, Any]) -> dict[str, Any]:
    """The result belongs to PHP's message, which has the same id. Unique would keep messages from PHP."""
    given = options.get("limits") or ()
    limits = given if isinstance(given, (list, tuple)) else [given]
    return {
        "runs_shadow_copies": True,
        "ignore_result": True,
        "store_errors_even_if_ignored": False,
        "limits": [each for each in limits if not isinstance(each, Unique)],
    }


def _run(task: Any, *args: Any, **kwargs: Any) -> Any:
    request, run = task.request, current_run.get()
    if run and run.job and not (request.is_eager or request.called_directly):
        return task.handler_runner.run(task, run, run.job)
    message = (request.headers or {}).get(EAGER_MESSAGE) or Message(
        task.name, as_payload(request.args or (), request.kwargs or {}), request.id, retries=request.retries
    )
    return task.handler_runner.run_eagerly(message, (request.delivery_info or {}).get("priority"))


def _refuse_retry(task: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotSupported("A handler cannot call Task.retry(): give it max_retries, and raise")
