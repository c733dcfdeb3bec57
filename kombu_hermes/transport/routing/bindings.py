"""Which queues an exchange feeds. A binding carries its exchange's type, so an exchange needs no record."""

import contextlib
import functools
import json
import time
from typing import NamedTuple

from kombu_hermes.errors import NotSupported
from kombu_hermes.stores.base import Records


class Binding(NamedTuple):
    """One queue's subscription to an exchange."""

    exchange: str
    routing_key: str
    queue: str
    exchange_type: str
    transient: bool

    def matches(self, routing_key: str) -> bool:
        if self.exchange_type == "topic":
            return topic_matches(self.routing_key, routing_key)
        return self.exchange_type == "fanout" or self.routing_key == routing_key


class Bindings:
    """The bindings that all processes share, listed both by exchange and by queue."""

    #: Counts this process's changes, so that it can tell when its cached routes are stale.
    generation = 0

    def __init__(self, records: Records) -> None:
        self._records = records

    def of_exchange(self, exchange: str) -> list[Binding]:
        return self._read(f"bindings:{exchange}")

    def of_queue(self, queue: str) -> list[Binding]:
        return self._read(f"bound:{queue}")

    def has(self, binding: Binding) -> bool:
        return self._records.get(f"bindings:{binding.exchange}", json.dumps(binding)) is not None

    def add(self, binding: Binding) -> None:
        if not self.has(binding):
            key = json.dumps(binding)
            self._records.set(f"bound:{binding.queue}", key, "")
            self._records.set(f"bindings:{binding.exchange}", key, "")
            Bindings.generation += 1

    def remove(self, binding: Binding) -> None:
        key = json.dumps(binding)
        self._records.delete(f"bindings:{binding.exchange}", key)
        self._records.delete(f"bound:{binding.queue}", key)
        Bindings.generation += 1

    def forget(self, queue: str) -> None:
        for binding in self.of_queue(queue):
            self.remove(binding)

    def _read(self, table: str) -> list[Binding]:
        bindings = []
        for key in self._records.all(table):
            with contextlib.suppress(TypeError, ValueError):  # A damaged record binds nothing.
                *names, transient = json.loads(key)
                bindings.append(Binding._make([*map(str, names), bool(transient)]))
        return bindings


class LocalRecords(Records):
    """Tables in memory, for a store with none. Tasks still route, as each producer declares its bindings."""

    def __init__(self) -> None:
        self._tables: dict[str, dict[str, str]] = {}

    def get(self, table: str, key: str) -> str | None:
        return self._tables.get(table, {}).get(key)

    def all(self, table: str) -> dict[str, str]:
        return dict(self._tables.get(table, {}))

    def set(self, table: str, key: str, value: str) -> None:
        self._tables.setdefault(table, {})[key] = value

    def delete(self, table: str, key: str) -> None:
        self._tables.get(table, {}).pop(key, None)

    def swap(self, table: str, key: str, old: str | None, new: str | None) -> bool:
        raise NotSupported("This transport has no place for state that workers share")

    def now(self) -> float:
        return time.time()


@functools.lru_cache(maxsize=1024)
def topic_matches(pattern: str, routing_key: str) -> bool:
    """AMQP's rule: ``*`` is one word, and ``#`` is any number of them."""
    words = routing_key.split(".") if routing_key else []
    reached = {0}  # How many words the pattern so far can have covered.
    for part in pattern.split(".") if pattern else []:
        if part == "#":
            reached = set(range(min(reached, default=len(words) + 1), len(words) + 1))
        else:
            reached = {count + 1 for count in reached if count < len(words) and part in ("*", words[count])}
    return len(words) in reached
