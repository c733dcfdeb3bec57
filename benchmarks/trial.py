"""One measurement of one broker. Its process, and its worker's, find it in the environment."""

import dataclasses
import importlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS, Contender

Figures = dict[str, float]

_VARIABLE = "BENCHMARK_TRIAL"


@dataclass(frozen=True)
class Trial:
    broker: str
    size: int
    directory: str
    redis_port: int | None
    redis_pid: int | None

    @classmethod
    def current(cls) -> "Trial":
        return cls(**json.loads(os.environ[_VARIABLE]))

    def environment(self) -> dict[str, str]:
        # filesystem:// moves each message to the temporary directory: keep that a rename.
        return {_VARIABLE: json.dumps(dataclasses.asdict(self)), "TMPDIR": self.directory}

    @property
    def contender(self) -> Contender:
        return CONTENDERS[self.broker]

    def path(self, name: str) -> Path:
        return Path(self.directory, name)

    @property
    def url(self) -> str:
        return str(self.fill_in(self.contender.url))

    @property
    def options(self) -> dict[str, Any]:
        return {name: self.fill_in(value) for name, value in self.contender.options.items()}

    def fill_in(self, value: Any) -> Any:
        places = {"disk": self.path("disk"), "redis": f"127.0.0.1:{self.redis_port}/0"}
        return value.format(**places) if isinstance(value, str) else value

    def prepare(self) -> None:
        """Make this process ready to use the broker."""
        self.path("disk").mkdir(exist_ok=True)
        importlib.import_module(self.contender.needs or "kombu")
        if self.url.startswith(("hermes", "laravel")):
            importlib.import_module("kombu_hermes")
        if self.broker == "sqlite":
            _tune_sqlite()


def _tune_sqlite() -> None:
    """The same durability and polling as the others have."""
    import sqlalchemy
    from kombu.transport.sqlalchemy import Transport

    def on_connect(connection: Any, record: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = OFF")

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", on_connect)
    Transport.polling_interval = CONTENDERS["filesystem"].options["polling_interval"]
