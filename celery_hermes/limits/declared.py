"""All the limits of one app, checked against each other and against its broker."""

import contextlib
import inspect
from collections import defaultdict
from typing import Any

from celery_hermes.brokers import is_ours
from celery_hermes.limits.keys import describe, digest
from celery_hermes.limits.rules import Concurrency, Key, Rate, Unique, limits_of
from celery_hermes.limits.task import LimitedTask
from kombu_hermes.errors import ConfigurationError


class DeclaredLimits:
    """Each limit's name, size and rule. Raises ConfigurationError for one that cannot be kept."""

    def __init__(self, app: Any) -> None:
        self.tasks = {name: task for name, task in app.tasks.items() if limits_of(task)}
        #: For the name of each Concurrency, its limit and its rule.
        self.concurrency: dict[str, tuple[int, str]] = {}
        sizes: dict[tuple[type, str], float] = {}
        users = defaultdict(list)
        for _, task in sorted(self.tasks.items()):
            _check_task(task)
            for name, limit in named_limits(task):
                size = limit.limit if isinstance(limit, Concurrency) else limit.interval
                if sizes.setdefault((type(limit), name), size) != size:
                    raise ConfigurationError(f"The tasks that share the limit {name!r} disagree on its size")
                if isinstance(limit, Concurrency):
                    is_shadow = getattr(task, "runs_shadow_copies", False)
                    users[name].append((task.name, _source_of(limit.key), is_shadow))
                    self.concurrency[name] = (limit.limit, digest(users[name])[:8])
        if self.tasks:
            _check_broker(app, min(self.tasks))


def named_limits(task: Any) -> list[tuple[str, Concurrency | Rate]]:
    """A limit with no name has the task's. A second one of its kind gets a number."""
    named: list[tuple[str, Concurrency | Rate]] = []
    for limit in limits_of(task):
        if not isinstance(limit, Unique):
            earlier = sum(type(each) is type(limit) and not each.name for _, each in named)
            named.append((limit.name or (f"{task.name}#{earlier + 1}" if earlier else task.name), limit))
    return named


def _source_of(key: Key) -> str:
    """Text that changes when a deploy changes the key."""
    if callable(key):
        with contextlib.suppress(OSError, TypeError):  # Python cannot find the function's source.
            return inspect.getsource(key)
    return describe(key)


def _check_task(task: Any) -> None:
    if not isinstance(task, LimitedTask):
        raise ConfigurationError(f"The task {task.name!r} has limits, so it needs base=LimitedTask")
    if not task.acks_late:
        raise ConfigurationError(
            f"The task {task.name!r} has limits, which last while its message is held, so it needs acks_late"
        )
    conf = task.app.conf
    is_packed = task.serializer != "json" or getattr(task, "compression", None) or conf.task_compression
    if conf.task_protocol == 1 and is_packed:  # Nothing outside of such a body names its task.
        raise ConfigurationError(
            f"The task {task.name!r} has limits, so it needs task_protocol 2, or plain JSON"
        )
    limits = limits_of(task)
    if isinstance(task.limits, (list, tuple)) and len(limits) != len(task.limits):
        raise ConfigurationError(f"Each limit of {task.name!r} must be a Concurrency, a Rate or a Unique")
    if sum(isinstance(each, Unique) for each in limits) > 1:
        raise ConfigurationError(f"The task {task.name!r} can have only one Unique")


def _check_broker(app: Any, name: str) -> None:
    connection = app.connection_for_read()
    if not is_ours(connection) or connection.transport.broker.store.lines is None:
        raise ConfigurationError(
            f"The task {name!r} has limits, which {connection.transport_cls}:// cannot keep. "
            "They need a directory, Redis or Laravel's database queue as the broker"
        )
