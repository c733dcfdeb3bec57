"""The options of laravel-sql+…."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.options import option, positive_seconds, seconds, text
from kombu_hermes.stores.laravel_app.options import AppOptions, name
from kombu_hermes.stores.laravel_app.sql.tables import is_name


@dataclass(frozen=True)
class LaravelSqlOptions(AppOptions):
    """Whatever else is in the URL's query is SQLAlchemy's."""

    visibility_timeout: float = option(90.0, seconds)  # Laravel's retry_after.
    polling_interval: float = option(0.8, positive_seconds)  # Celery's commands wait a second for a reply.
    table: str = option("jobs", name)
    redis_url: str | None = option(None, text)
    global_keyprefix: str = option("", text)
    driver_query: str = option("", text, in_url=False)

    @classmethod
    def parse(cls, given: Mapping[str, Any], query: Mapping[str, str]) -> "LaravelSqlOptions":
        known = {field.name for field in dataclasses.fields(cls)}
        ours = {key: value for key, value in query.items() if key in known}
        theirs = urlencode({key: value for key, value in query.items() if key not in known})
        return super().parse({"driver_query": theirs, **given}, ours)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.global_keyprefix and not self.redis_url:
            raise ConfigurationError(
                "The option 'global_keyprefix' is for a cache in Redis, and needs 'redis_url'"
            )
        for queue in self.priorities.values():
            self.check_php_queue(queue, "priorities")

    def priority_of(self, queue: str) -> int | None:
        return super().priority_of(queue) if is_name(queue) else None

    def check_php_queue(self, queue: str, setting: str) -> None:
        if not is_name(queue):
            raise ConfigurationError(f"{setting}: Laravel's table cannot hold the queue name {queue!r:.100}")
