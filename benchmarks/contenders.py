"""The brokers that are compared, and their settings."""

import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

STOCK, HUEY, NO_BROKER = "redis", "huey", "no-broker"

# At kombu's default of a second, a polling transport's worker would be timed asleep.
_POLL = {"polling_interval": 0.01}
_FOLDERS = {"data_folder_in": "{disk}", "data_folder_out": "{disk}", "control_folder": "{disk}-control"}


@dataclass(frozen=True)
class Contender:
    """In the URLs and options, ``{disk}`` is an empty directory and ``{redis}`` is a server's address."""

    name: str
    label: str
    url: str
    options: dict[str, Any] = field(default_factory=dict)
    backend: str | None = None
    #: A module that must be installed, and is imported first.
    needs: str | None = None
    #: Its queue gets slower as it grows, or it is slow throughout: it gets no more messages than this.
    most_messages: int | None = None
    #: It is only there for scale, and its runs would take time from the others.
    most_rounds: int | None = None
    #: For a queue that is not Celery: what measures it, in place of each scenario's own function.
    functions: dict[str, str] = field(default_factory=dict)
    redis_fsync: bool = False
    ledger: bool = False
    worker_options: tuple[str, ...] = ()

    @property
    def is_installed(self) -> bool:
        return self.needs is None or importlib.util.find_spec(self.needs) is not None

    @property
    def uses_redis(self) -> bool:
        return "{redis}" in f"{self.url} {self.backend}" or self.name == "floor-redis"


_SLOW: dict[str, Any] = {"most_messages": 1000, "most_rounds": 1}
_DISK, _REDIS = "hermes://{disk}", "redis://{redis}"
#: For Laravel's database queue: each database's label, URL and driver.
DATABASES = {
    "sqlite": ("SQLite", "sqlite:///{disk}/db", "sqlalchemy"),
    "mariadb": ("MariaDB", "mysql+pymysql://root@localhost/test?unix_socket={disk}/socket", "pymysql"),
    "postgres": ("PostgreSQL", "postgresql+psycopg://root@localhost/postgres?host={disk}", "psycopg"),
}
_IN_PHP = {"laravel": "laravel:run_in_php", "laravel-idle": "laravel:idle_in_php"}


def _on_laravels_table() -> Iterator[Contender]:
    for name, (label, address, driver) in DATABASES.items():
        url, options = f"laravel-sql+{address}", {"cache_prefix": "laravel_cache"}
        yield Contender(f"laravel-{name}", f"Celery on {label}", url, options, needs=driver)
        yield Contender(
            f"prefetch-{name}",
            f"Celery on {label}, prefetch multiplier 32",
            url,
            options,
            needs=driver,
            worker_options=("--prefetch-multiplier=32",),
        )
        yield Contender(f"php-{name}", f"queue:work on {label}", url, needs=driver, functions=_IN_PHP)


CONTENDERS = {
    each.name: each
    for each in (
        Contender("hermes", "hermes://", _DISK, backend=_DISK),
        Contender("hermes-redis", "hermes-redis://", "hermes-redis://{redis}"),
        Contender(STOCK, "redis://", _REDIS, backend=_REDIS),
        Contender(
            "redis-plus", "celery-redis-plus", "valkey://{redis}", needs="celery_redis_plus", most_rounds=1
        ),
        Contender("filesystem", "filesystem://", "filesystem://", _FOLDERS | _POLL, **_SLOW),
        # It passes its options to SQLAlchemy, so ``trial`` sets its polling interval another way.
        Contender("sqlite", "sqla+sqlite://", "sqla+sqlite:///{disk}/db", needs="sqlalchemy", **_SLOW),
        Contender(
            HUEY, "Huey on SQLite", "", needs="huey", functions={"delay": "rival:send", "tasks": "rival:run"}
        ),
        Contender(NO_BROKER, "Celery alone", "no-broker://", needs="benchmarks.measure.no_broker"),
        Contender("memory", "memory://", "memory://"),
        Contender("floor-disk", "floor: system calls", "memory://"),
        Contender("floor-redis", "floor: Redis commands", "memory://"),
        Contender("hermes-fsync", "hermes://, fsync", _DISK, {"fsync": True}),
        Contender("redis-fsync", "redis://, appendfsync always", _REDIS, redis_fsync=True),
        Contender("hermes-ledger", "hermes://, SQLite ledger", _DISK, needs="sqlalchemy", ledger=True),
        Contender("hermes-mixed", "hermes://, Redis backend", _DISK, backend=_REDIS),
        *_on_laravels_table(),
    )
}
