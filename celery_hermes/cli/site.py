"""The app and the broker that a command was pointed at."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from celery_hermes.cli.errors import CommandError
from kombu_hermes.broker import Broker
from kombu_hermes.stores.filesystem.store import FilesystemStore
from kombu_hermes.urls import split_query

if TYPE_CHECKING:
    from celery_hermes.extension import Hermes


class Site:
    def __init__(self, ctx: click.Context) -> None:
        self._ctx = ctx
        self.app: Any = ctx.obj.app

    @cached_property
    def url(self) -> str:
        url = self.app.conf.broker_write_url
        if not url:
            raise CommandError("Name the broker first: celery -A app hermes ..., or celery -b URL hermes ...")
        return url if isinstance(url, str) else ";".join(url)

    @property
    def transport_options(self) -> Mapping[str, Any]:
        conf = self.app.conf
        return ({"ssl": conf.broker_use_ssl} if conf.broker_use_ssl else {}) | (
            conf.broker_transport_options or {}
        )

    @property
    def given_options(self) -> dict[str, Any]:
        """The URL's and the app's, without the defaults."""
        return {**split_query(self.url)[1], **self.transport_options}

    @cached_property
    def broker(self) -> Broker:
        return self.open(self.url, self.transport_options)

    def open(self, url: str, transport_options: Mapping[str, Any]) -> Broker:
        """A broker that is closed when the command ends."""
        broker = Broker(url, transport_options)
        self._ctx.call_on_close(broker.close)
        return broker

    @cached_property
    def has_app(self) -> bool:
        """False under ``-b URL`` alone, when nothing is known of handlers and workers."""
        given = self._ctx.find_root().params
        return any(given.get(name) is not None for name in ("app", "config", "loader"))

    @cached_property
    def hermes(self) -> "Hermes | None":
        """The app's extension. This imports the app's task modules, as a worker does."""
        from celery_hermes.extension import hermes_of

        try:
            self.app.loader.import_default_modules()
        except Exception as error:
            raise CommandError(f"Cannot import the app's tasks: {type(error).__name__}: {error}") from error
        return hermes_of(self.app)

    def handles(self, type: str) -> bool | None:
        if not self.has_app:
            return None
        return self.hermes.handles(type) if self.hermes else type in self.app.tasks

    def queues(self, named: Iterable[str] = ()) -> list[str]:
        """The named queues, checked, or else all: shared ones by priority, then the rest by name."""
        options, store = self.broker.options, self.broker.store
        if (directory := directory_of(self.broker)) and not directory.exists():
            raise CommandError(
                f"{directory} does not exist. Either nothing was sent yet, or the URL is wrong."
            )
        if not (queues := list(dict.fromkeys(named))):
            found = set(store.queues())
            if is_rabbitmq(self.broker):  # It cannot list its queues, so ask after the app's.
                found.update(filter(store.exists, self.app.amqp.queues))
            return list(dict.fromkeys([*options.shared_queues(), *sorted(found)]))
        for queue in queues:
            if options.priority_of(queue) is None and not store.exists(queue):
                nearest = difflib.get_close_matches(queue, self.queues(), n=1)
                hint = f"Did you mean {nearest[0]!r}?" if nearest else "The status command lists the queues."
                raise CommandError(f"There is no queue {queue!r}. {hint}")
        return queues


def directory_of(broker: Broker) -> Path | None:
    return Path(broker.store.layout.root) if isinstance(broker.store, FilesystemStore) else None


def is_rabbitmq(broker: Broker) -> bool:
    return broker.scheme.endswith(("-amqp", "-amqps"))


def pass_site(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command its Site, as the first argument."""

    @wraps(command)
    def call(**options: Any) -> None:
        command(Site(click.get_current_context()), **options)

    return call
