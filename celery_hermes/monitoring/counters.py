"""Counts of ended deliveries by type, which all workers add to.

There is a record for each minute, one for each hour, and one of totals. The minutes and the hours reuse a
fixed number of keys in turn, so nothing has to be deleted and the space is bounded.
"""

import json
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kombu_hermes.stores.base import Records

TABLE = "counters"
WEEK = 7 * 86400
#: A record names at most this many types that the worker has no task for. The rest are counted as one.
MOST_UNKNOWN_TYPES = 100
OTHER_TYPES = ""
_VERSION = 1
_SWAP_TRIES = 5

#: A number for each kind of ending, and ``runs``, ``run_seconds``, ``longest_run`` and the same for waits.
Figures = dict[str, float]
ByType = dict[str, Figures]


class Period(NamedTuple):
    """The time that one record covers."""

    key: str
    start: int


class Resolution(NamedTuple):
    """A length of period, and how many of them are kept."""

    name: str
    seconds: int
    kept: int

    def period(self, moment: float) -> Period:
        number = int(moment // self.seconds)
        return Period(f"{self.name}:{number % self.kept}", number * self.seconds)


MINUTES = Resolution("minute", 60, 3 * 60 + 1)
HOURS = Resolution("hour", 3600, 7 * 24 + 1)
_ALL_TIME = Period("total", 0)


def add_figures(total: Figures, more: Mapping[str, float]) -> None:
    for name, value in more.items():
        before = total.get(name, 0)
        total[name] = round(max(before, value) if name.startswith("longest_") else before + value, 6)


class CounterWriter:
    """Gathers one worker's counts, and adds them to the store's. One thread at a time may use it."""

    def __init__(self, is_known: Callable[[str], bool]) -> None:
        self._is_known = is_known
        self._unwritten: dict[str, tuple[Period, ByType]] = {}

    def add(self, moment: float, counts: ByType) -> None:
        for period in (MINUTES.period(moment), HOURS.period(moment), _ALL_TIME):
            held = self._unwritten.get(period.key)
            if held is None or held[0] != period:
                held = self._unwritten[period.key] = (period, {})
            self._merge(held[1], counts)

    def write(self, records: Records) -> None:
        """What cannot be written now, for an error or for other writers, is kept for the next call."""
        for period, counts in list(self._unwritten.values()):
            if any(self._try_to_add(records, period, counts) for _ in range(_SWAP_TRIES)):
                del self._unwritten[period.key]

    def _try_to_add(self, records: Records, period: Period, counts: ByType) -> bool:
        old = records.get(TABLE, period.key)
        start, stored = _parse(old)
        # The key has gone on to a later period. One that is still to come was written by a wrong clock.
        if start > period.start and start <= records.now() + MINUTES.seconds:
            return True
        total = stored if start == period.start else {}
        self._merge(total, counts)
        new = json.dumps({"v": _VERSION, "start": period.start, "types": total}, separators=(",", ":"))
        return records.swap(TABLE, period.key, old, new)

    def _merge(self, total: ByType, more: ByType) -> None:
        room = MOST_UNKNOWN_TYPES - sum(not self._is_known(type) for type in total)
        for type, figures in more.items():
            if type not in total and not self._is_known(type):
                type, room = type if room > 0 else OTHER_TYPES, room - 1
            add_figures(total.setdefault(type, {}), figures)


def resolution_for(seconds: float) -> Resolution:
    return MINUTES if seconds <= MINUTES.seconds * (MINUTES.kept - 1) else HOURS


def read_periods(records: Records, seconds: float) -> dict[int, ByType]:
    """The counts of each period that overlaps the last ``seconds``, by its start, the oldest first."""
    resolution, now = resolution_for(seconds), records.now()
    first = resolution.period(now - min(seconds, WEEK)).start
    periods = map(resolution.period, range(first, int(now) + 1, resolution.seconds))
    return {period.start: _read(records, period) for period in periods}


def read_totals(records: Records) -> ByType:
    """The counts since the first worker ran. They never fall, as Prometheus wants."""
    return _read(records, _ALL_TIME)


def _read(records: Records, period: Period) -> ByType:
    start, counts = _parse(records.get(TABLE, period.key))
    return counts if start == period.start else {}


def _parse(text: str | None) -> tuple[int, ByType]:
    """A record that is missing, damaged or in another version reads as an old and empty one."""
    try:
        fields = json.loads(text or "")
        return (int(fields["start"]), dict(fields["types"])) if fields["v"] == _VERSION else (-1, {})
    except (ValueError, LookupError, TypeError):
        return -1, {}
