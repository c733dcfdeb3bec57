"""The Celery side of kombu-hermes. Importing this prepares the workers that use one of its transports.

Every ``celery`` command imports this package through an entry point, so the rest is loaded on first use.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from celery import signals

from kombu_hermes.schemes import SCHEMES

if TYPE_CHECKING:
    from celery_hermes.bulk import delay_many as delay_many
    from celery_hermes.errors import HandlerFailed as HandlerFailed
    from celery_hermes.errors import PayloadError as PayloadError
    from celery_hermes.errors import TaskAbandoned as TaskAbandoned
    from celery_hermes.extension import Hermes as Hermes
    from celery_hermes.limits.rules import Concurrency as Concurrency
    from celery_hermes.limits.rules import Rate as Rate
    from celery_hermes.limits.rules import Unique as Unique
    from celery_hermes.limits.task import LimitedTask as LimitedTask

_MODULES = {
    "Concurrency": "limits.rules",
    "HandlerFailed": "errors",
    "Hermes": "extension",
    "LimitedTask": "limits.task",
    "PayloadError": "errors",
    "Rate": "limits.rules",
    "TaskAbandoned": "errors",
    "Unique": "limits.rules",
    "delay_many": "bulk",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # A type checker would accept any name from a module that has __getattr__.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def on_relative_path() -> None:
    """A transport calls this when it has met a relative path that no app had fixed."""
    importlib.import_module(f"{__name__}.directories").fix_directories()


def _is_used() -> bool:
    """Whether the program has imported one of our names, without which an app has no handlers or limits."""
    return any(f"{__name__}.{module}" in sys.modules for module in _MODULES.values())


def _before_queues_are_chosen(instance: Any, options: dict[str, Any], **_: Any) -> None:
    if _is_used():
        setup = importlib.import_module(f"{__name__}.worker.setup")
        setup.before_queues_are_chosen(instance, options.get("queues"))


def _prepare_worker(sender: Any, **_: Any) -> None:
    if _is_used() or sender.app.connection_for_read().transport_cls in SCHEMES:
        importlib.import_module(f"{__name__}.worker.setup").prepare(sender)


signals.celeryd_init.connect(_before_queues_are_chosen)
signals.worker_init.connect(_prepare_worker)
