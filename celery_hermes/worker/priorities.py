"""Keeps a priority that a task inherits from overruling the queue that it names.

Celery copies a task's priority to its retry, and may copy it to its children. Among shared queues a priority
picks the queue, so the copy would lead back to where the task came from.
"""

import functools
from typing import Any

from celery_hermes.running.job import current_run


def prefer_named_queues(app: Any) -> None:
    if vars(app).get("prefers_named_queues"):
        return
    send_task = app.send_task

    @functools.wraps(send_task)
    def send(name: str, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        run = current_run.get()
        inherited = run.queue_priority if run else None
        if inherited is not None and options.get("priority", inherited) == inherited:
            route = app.amqp.router.lookup_route(name, args, kwargs, options, options.get("task_type")) or {}
            if _names_a_queue(app, options) or _names_a_queue(app, route):
                options["priority"] = None
        return send_task(name, args, kwargs, *rest, **options)

    app.send_task, app.prefers_named_queues = send, True


def _names_a_queue(app: Any, route: dict[str, Any]) -> bool:
    """A retry repeats the key that its task came by, and then the priority must pick the same queue again."""
    task = app.current_worker_task
    came_by = (task.request.delivery_info or {}).get("routing_key") if task else None
    return bool(route.get("queue")) or route.get("routing_key") not in (None, came_by)
