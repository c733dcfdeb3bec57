"""The one way from a Celery app to its broker, for the extension, the ledger and the commands."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from kombu_hermes.broker import Broker, check_scheme
from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.options import Options
from kombu_hermes.schemes import SCHEMES

T = TypeVar("T")


def is_ours(connection: Any) -> bool:
    return connection.transport_cls in SCHEMES


class AppBrokers:
    """An app's broker, or its list of them for failover. The settings are read on first use.

    Each is made by kombu's own connection, so that it has every setting which a worker's has.
    """

    def __init__(self, app: Any) -> None:
        self.app = app
        self._live = 0

    @property
    def options(self) -> Options:
        """The options, with no I/O."""
        return self._brokers[self._live].options

    def live(self) -> Broker:
        """The first of a list that can be reached. A lone broker is not asked."""
        if len(self._brokers) > 1:
            self.use(lambda broker: broker.store.probe())
        return self._brokers[self._live]

    def use(self, action: Callable[[Broker], T]) -> T:
        """Run ``action`` on the broker that worked last, and on the next while that is unavailable."""
        first, count = self._live, len(self._brokers)
        for offset in range(1, count):
            try:
                return action(self._brokers[self._live])
            except StoreUnavailable:
                self._live = (first + offset) % count
        return action(self._brokers[self._live])

    def close(self) -> None:
        for broker in vars(self).get("_brokers", ()):
            broker.close()

    @functools.cached_property
    def _brokers(self) -> list[Broker]:
        first = self.app.connection_for_write()
        if not is_ours(first):
            check_scheme(first.as_uri())
        connections = map(self.app.connection_for_write, first.transport.failover_urls())
        return [each.transport.broker for each in connections if is_ours(each)] or [first.transport.broker]


def brokers_of(app: Any) -> AppBrokers:
    """The one instance that an app's extension, limits and scheduler share."""
    if "hermes_brokers" not in vars(app):
        app.hermes_brokers = AppBrokers(app)
    brokers: AppBrokers = app.hermes_brokers
    return brokers
