"""The Celery task that stands for all the handlers of one type."""

from typing import TYPE_CHECKING, Any, NoReturn

from celery_hermes.job import message_of_call
from celery_hermes.runner import run_delivery, run_eagerly
from kombu_hermes.errors import NotSupported

if TYPE_CHECKING:
    from celery_hermes.extension import Hermes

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


def extension_of(task: Any) -> "Hermes | None":
    """None for a plain task."""
    return getattr(task, "_handlers_extension", None)


def update_task(hermes: "Hermes", type: str) -> None:
    """Make the finalized app's task match the type's handlers. A plain task of that name stays."""
    app = hermes.app
    if extension_of(app.tasks.get(type)):
        del app.tasks[type]
    if hermes.handlers.of(type) and type not in app.tasks:
        options = _NEVER_LOSE | {"typing": False, "retry": _refuse_retry, "_handlers_extension": hermes}
        app.task(
            name=type, bind=True, shared=False, lazy=False, **options, **hermes.handlers.task_options(type)
        )(_run)


def _run(task: Any, *args: Any, **kwargs: Any) -> Any:
    hermes, request = task._handlers_extension, task.request
    if not (request.is_eager or request.called_directly):
        return run_delivery(hermes, task, request)
    message = (request.headers or {}).get(EAGER_MESSAGE) or message_of_call(task.name, request)
    return run_eagerly(hermes, message, (request.delivery_info or {}).get("priority"))


def _refuse_retry(task: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotSupported("A handler cannot call Task.retry(): give it max_retries, and raise")
