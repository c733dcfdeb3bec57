"""The app and the broker that an operation is pointed at."""

import contextlib
import difflib
import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from celery_hermes.brokers import AppBrokers
from celery_hermes.extension import Hermes, hermes_of
from celery_hermes.operations.errors import OperationError
from kombu_hermes.broker import Broker

logger = logging.getLogger("celery_hermes")

#: Given a label and a way to count the steps, a context that gives the function to call after each step.
Progress = Callable[[str, Callable[[], int]], contextlib.AbstractContextManager[Callable[[], None]]]


def _no_progress(
    label: str, total: Callable[[], int]
) -> contextlib.AbstractContextManager[Callable[[], None]]:
    return contextlib.nullcontext(lambda: None)


class Deployment(contextlib.ExitStack):
    """An app with its broker, and the view's ways of showing warnings and progress. Close it after use."""

    def __init__(
        self,
        app: Any,
        *,
        has_app: bool = True,
        warn: Callable[[str], None] = logger.warning,
        progress: Progress = _no_progress,
    ) -> None:
        super().__init__()
        self.app = app
        #: False if only a broker's URL was given, so that nothing is known of handlers and workers.
        self.has_app = has_app
        self.warn = warn
        self.progress = progress

    @cached_property
    def broker(self) -> Broker:
        if not self.app.conf.broker_write_url:
            raise OperationError(
                "Name the broker first: celery -A app hermes ..., or celery -b URL hermes ..."
            )
        return self.enter_context(contextlib.closing(AppBrokers(self.app))).live()

    def open(self, url: str, transport_options: Mapping[str, Any]) -> Broker:
        """Another broker, which is closed with this deployment."""
        return self.enter_context(contextlib.closing(Broker(url, transport_options)))

    @cached_property
    def hermes(self) -> Hermes | None:
        """The app's extension. This imports the app's task modules, as a worker does."""
        try:
            self.app.loader.import_default_modules()
        except Exception as error:
            raise OperationError(f"Cannot import the app's tasks: {type(error).__name__}: {error}") from error
        return hermes_of(self.app)

    def handles(self, type: str) -> bool | None:
        if not self.has_app:
            return None
        return self.hermes.handles(type) if self.hermes else type in self.app.tasks

    def queues(self, named: Iterable[str] = ()) -> list[str]:
        """The named queues, checked, or else all: shared ones by priority, then the rest by name."""
        options, store = self.broker.options, self.broker.store
        if store.capabilities.is_made_on_use:  # A mistyped URL would look like an empty store.
            store.probe()
        if not (queues := list(dict.fromkeys(named))):
            found = set(store.queues())
            if not store.capabilities.lists_queues:
                found.update(filter(store.exists, self.app.amqp.queues))
            return list(dict.fromkeys([*options.shared_queues(), *sorted(found)]))
        for queue in queues:
            if options.priority_of(queue) is None and not store.exists(queue):
                nearest = difflib.get_close_matches(queue, self.queues(), n=1)
                hint = f"Did you mean {nearest[0]!r}?" if nearest else "The status command lists the queues."
                raise OperationError(f"There is no queue {queue!r}. {hint}")
        return queues
