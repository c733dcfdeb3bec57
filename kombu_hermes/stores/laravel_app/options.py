"""The options that both Laravel stores have, and which queues are Laravel's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.formats.base import Format
from kombu_hermes.formats.laravel import LaravelFormat
from kombu_hermes.options import DEFAULT_PRIORITY, Options, option, priority_table, text
from kombu_hermes.stores.values import TRANSIENT_PREFIX

#: A shadow's copy has its job's class and id. In a queue of Laravel's it would free that job's unique lock,
#: and would stand for it in Horizon and in failed_jobs.
_SHADOW_QUEUES = ("celery-shadow", "celery-shadow-withheld")


def _names(value: Any) -> frozenset[str]:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    return frozenset(map(text, names))


def _database(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("expected a database number")
    return int(value)


def name(value: Any) -> str:
    if not text(value):
        raise ValueError("expected a name")
    return str(value)


@dataclass(frozen=True)
class AppOptions(Options):
    """How the Laravel application is set up."""

    wire_format: ClassVar[Format] = LaravelFormat()

    priorities: Mapping[int, str] = option({DEFAULT_PRIORITY: "default"}, priority_table)
    private_queues: frozenset[str] = option(frozenset(), _names)
    queue_connection: str = option("database", name)
    cache_prefix: str | None = option(None, text)
    cache_db: int = option(1, _database)
    table_prefix: str = option("", text)
    failed_table: str = option("failed_jobs", name)
    unique_until_processing: frozenset[str] = option(frozenset(), _names)

    def __post_init__(self) -> None:
        if self.serializer:
            raise ConfigurationError(
                "The option 'serializer' is not for Laravel, which reads only its own JSON"
            )
        if both := self.private_queues.intersection(self.priorities.values()):
            raise ConfigurationError(f"{min(both)!r} is in both 'priorities' and 'private_queues'")

    def priority_of(self, queue: str) -> int | None:
        """Laravel lists its queues nowhere, so all but Celery's own are Laravel's, at one priority."""
        listed = super().priority_of(queue)
        if listed is not None:
            return listed
        is_private = (
            queue == "celery"
            or queue in self.private_queues
            or queue in _SHADOW_QUEUES
            or queue.startswith(("celery.", TRANSIENT_PREFIX))
            or queue.endswith(".dq2")  # Celery's worker_direct.
        )
        return None if is_private else DEFAULT_PRIORITY

    def format_for(self, queue: str) -> Format:
        """Shadows' queues are private, but only Laravel's format holds a job's Context and PHP's objects."""
        return self.wire_format if queue in _SHADOW_QUEUES else super().format_for(queue)
