"""The app and the broker that an operation is pointed at."""

import contextlib
import difflib
import logging
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from celery_hermes.brokers import AppBrokers
from celery_hermes.extension import Hermes, hermes_of
from celery_hermes.operations.errors import OperationError
from celery_hermes.shadow import SHADOW_QUEUE, WITHHELD_QUEUE
from kombu_hermes.broker import Broker
from kombu_hermes.stores.values import FAILED_SUFFIX, Counts, failed_queue
from kombu_hermes.transport.routing import revokes

logger = logging.getLogger("celery_hermes")

#: Starts the name of the queue that a health check makes for a moment.
PROBE_PREFIX = ".health/"

#: Given a label and a way to count the steps, a context that gives the function to call after each step.
Progress = Callable[[str, Callable[[], int]], contextlib.AbstractContextManager[Callable[[], None]]]

#: Importing again is not free: under Django it runs the system checks.
_imported_apps: "weakref.WeakSet[Any]" = weakref.WeakSet()


def is_shadow_queue(queue: str) -> bool:
    return queue.removesuffix(FAILED_SUFFIX) in (SHADOW_QUEUE, WITHHELD_QUEUE)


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

    def loaded_app(self) -> Any:
        """The app, with its task modules imported as a worker imports them."""
        if self.app not in _imported_apps:
            try:
                self.app.loader.import_default_modules()
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise OperationError(f"Cannot import the app's tasks: {cause}") from error
            _imported_apps.add(self.app)
        return self.app

    @property
    def known_tasks(self) -> Mapping[str, Any]:
        """The app's tasks, as far as they can be imported."""
        with contextlib.suppress(OperationError):
            self.loaded_app()
        return self.app.tasks  # type: ignore[no-any-return]

    @cached_property
    def hermes(self) -> Hermes | None:
        """The app's extension."""
        return hermes_of(self.loaded_app())

    @cached_property
    def known_hermes(self) -> Hermes | None:
        """The extension, for what must work with no app, and with one whose tasks cannot be imported."""
        try:
            return self.hermes if self.has_app else None
        except OperationError as error:
            self.warn(str(error))
            return hermes_of(self.app)

    @property
    def may_share_with_php(self) -> bool:
        """False for an app that only wants a broker. It should see no trace of PHP."""
        return not self.has_app or "priorities" in self.broker.given_options or bool(self.known_hermes)

    def forward_queues(self) -> list[str]:
        forward_to = self.known_hermes and self.known_hermes.forward_to
        if isinstance(forward_to, Mapping):
            return list(dict.fromkeys(forward_to.values()))
        return [forward_to] if forward_to else []

    def consumed_queues(self) -> set[str]:
        """What a worker takes from when it is given no -Q."""
        return {*(self.broker.options.shared_queues() if self.known_hermes else ()), *self.app.amqp.queues}

    @cached_property
    def revoked_ids(self) -> frozenset[str]:
        """Read once, so that a long list does not ask the store about each message."""
        records = self.broker.store.records
        return frozenset(records.all(revokes.TABLE) if records else ())

    def check_store(self) -> None:
        """Raise if the store has not been made. A mistyped URL would look like an empty store."""
        if self.broker.store.capabilities.is_made_on_use:
            self.broker.store.probe()

    def handles(self, type: str) -> bool | None:
        if not self.has_app:
            return None
        return self.hermes.handles(type) if self.hermes else type in self.app.tasks

    def shadows(self, type: str) -> bool:
        return bool(self.known_hermes and self.known_hermes.shadows(type))

    def shadow_queues(self, listed: Iterable[str] | None = None) -> list[str]:
        """Those that exist. They are asked for by name only if the app has shadows, as that takes rights."""
        store, hermes = self.broker.store, self.known_hermes
        found = set(filter(is_shadow_queue, store.queues() if listed is None else listed))
        if not store.capabilities.lists_queues and hermes and hermes.handlers.has_shadows():
            found.update(filter(store.exists, (SHADOW_QUEUE, failed_queue(WITHHELD_QUEUE))))
        return sorted({queue.removesuffix(FAILED_SUFFIX) for queue in found})

    def queues(self, named: Iterable[str] = (), *, with_shadows: bool = False) -> list[str]:
        """The named queues, checked, or else all: shared ones by priority, then the rest by name.

        The shadows' queues are left out of all, so that no copy is counted, replayed or moved as real work.
        """
        options, store = self.broker.options, self.broker.store
        self.check_store()
        if not (queues := list(dict.fromkeys(named))):
            found = {queue for queue in store.queues() if not queue.startswith(PROBE_PREFIX)}
            if not store.capabilities.lists_queues:
                found.update(filter(store.exists, self.app.amqp.queues))
            shared = options.shared_queues()
            shadows = self.shadow_queues(found) if with_shadows else []
            found = {queue for queue in found if queue not in shared and not is_shadow_queue(queue)}
            if not self.may_share_with_php:
                own = self.app.amqp.queues
                shared = [queue for queue in shared if queue in own or store.counts(queue) != Counts()]
            return [*shared, *sorted(found), *shadows]
        for queue in queues:
            is_there = options.priority_of(queue) is not None or store.exists(queue)
            is_there = is_there or (is_shadow_queue(queue) and queue in self.shadow_queues())
            if not is_there and queue not in self.forward_queues() and queue not in self.app.amqp.queues:
                nearest = difflib.get_close_matches(queue, self.queues(with_shadows=True), n=1)
                hint = f"Did you mean {nearest[0]!r}?" if nearest else "The status command lists the queues."
                raise OperationError(f"There is no queue {queue!r}. {hint}")
        return queues
