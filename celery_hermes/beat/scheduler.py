"""A beat scheduler that any number of processes can run at once."""

import copy
import itertools
import logging
import math
import time
from collections import deque
from dataclasses import replace
from typing import Any

from celery.beat import Scheduler, SchedulingError
from kombu.exceptions import OperationalError

from celery_hermes.beat.progress import TABLE, EntryProgress
from celery_hermes.beat.ticks import has_fixed_ticks, next_tick, tick_id, ticks_after
from celery_hermes.brokers import brokers_of
from celery_hermes.limits.presence import missing
from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import HermesError, StoreError

logger = logging.getLogger("celery_hermes")

#: Of the ticks that were missed, the last is made up if it is no older than this.
_LATE_SECONDS = 600.0
#: How long the process that took a tick has to send it.
_SENDING_SECONDS = 3.0
#: Every tick as recent as this is sent. So none is lost while the others wait for a sender that has died.
_RECENT_SECONDS = 4 * _SENDING_SECONDS
_LOOK_AGAIN_SECONDS = 0.25
#: A process that has just started leaves the recent ticks to the others, until they stand still this long.
_YIELD_SECONDS = 1.5
_FORGET_SECONDS = 30 * 86400.0
#: A record that is this far ahead is no mere skew between machines: the clock has been put back.
_CLOCK_SECONDS = 60.0


class HermesScheduler(Scheduler):  # type: ignore[misc]
    """Every process tries to take each tick, and the store lets one of them."""

    max_interval = 5.0  # The store's clock decides, and may differ from this machine's.

    def setup_schedule(self) -> None:
        self.merge_inplace(self.app.conf.beat_schedule)
        self.install_default_entries(self.schedule)
        self._errors = ErrorLog()
        self._started: float | None = None
        self._ticked_at = 0.0
        self._look_at: dict[str, float] = {}
        #: For an entry whose ticks this process would skip: its ``done_until``, and since when.
        self._behind: dict[str, tuple[float, float]] = {}
        try:
            brokers_of(self.app).use(lambda broker: broker.records)
        except HermesError as error:
            raise SystemExit(f"The hermes scheduler cannot start: {error}") from error

    @property
    def info(self) -> str:
        return "    . ticks -> shared through the broker"

    def tick(self, *_: Any, **__: Any) -> float:
        """Send what is due, and return the seconds until it is worth looking again."""
        try:
            return brokers_of(self.app).use(self._tick)
        except (StoreError, OperationalError) as error:
            self._errors.log(error)
            return 1.0

    def _tick(self, broker: Broker) -> float:
        now, began = broker.records.now(), time.monotonic()
        if self._started is None:
            self._forget_old_entries(broker, now)
            self._started = now
        if now < self._ticked_at:  # The clock has been put back.
            self._started, self._look_at, self._behind = min(self._started, now), {}, {}
        self._ticked_at = now
        for name, entry in list(self.schedule.items()):
            if self._look_at.get(name, now) <= now:
                self._look_at[name] = self._advance(broker, entry, broker.records.now())
        soonest = min(
            (self._look_at.get(name, now) for name in self.schedule), default=now + self.max_interval
        )
        return float(min(max(soonest - now - (time.monotonic() - began), 0), self.max_interval))

    def _advance(self, broker: Broker, entry: Any, now: float) -> float:
        """Take one step for the entry, and return the time for the next."""
        records, old = broker.records, broker.records.get(TABLE, entry.name)
        found = EntryProgress.parse(old) if old else EntryProgress("", "", now)
        found = replace(found, task=entry.task, schedule=repr(entry.schedule))
        if _is_from_the_future(entry.schedule, found, now):
            found = EntryProgress(found.task, found.schedule, now)
        if found.sending is not None and now < found.sending_until <= now + _CLOCK_SECONDS:
            return now + _LOOK_AGAIN_SECONDS
        tick = found.sending
        if tick is None:
            skipped, tick = self._due_tick(entry.schedule, found.done_until, now)
            if skipped >= now - _RECENT_SECONDS and self._may_be_sent_by_another(entry.name, found, now):
                return now + _LOOK_AGAIN_SECONDS
        if tick is None:
            upcoming = next_tick(entry.schedule, found.done_until, now)
            if (new := replace(found, next_run=upcoming).to_text()) != old:
                records.swap(TABLE, entry.name, old, new)
            return now + self.max_interval if upcoming is None else upcoming
        taken = replace(found, sending=tick, sending_until=now + _SENDING_SECONDS).to_text()
        if records.swap(TABLE, entry.name, old, taken):
            id = tick_id(self.app.main, entry.name, tick)
            if found.sending is None or missing(broker, [id]):
                self._send(entry, id)
            done = EntryProgress(found.task, found.schedule, tick, last_run=tick)
            records.swap(TABLE, entry.name, taken, done.to_text())
        return now

    def _due_tick(self, schedule: Any, done_until: float, now: float) -> tuple[float, float | None]:
        """The last tick that would be skipped, or 0, and the tick to send."""
        if not has_fixed_ticks(schedule):
            return 0.0, now if next_tick(schedule, done_until, now) == now else None
        deadline = self.app.conf.get("beat_cron_starting_deadline")
        oldest = max(done_until, now - min(_LATE_SECONDS, deadline or _LATE_SECONDS))
        recent = max(self._started or now, now - _RECENT_SECONDS)
        missed = deque(
            itertools.takewhile(lambda tick: tick < recent, ticks_after(schedule, oldest)), maxlen=2
        )
        if missed:
            return missed[0] if len(missed) > 1 else 0.0, missed[-1]
        tick = next(ticks_after(schedule, oldest), None)
        return 0.0, tick if tick is not None and tick <= now else None

    def _may_be_sent_by_another(self, name: str, found: EntryProgress, now: float) -> bool:
        if name not in self._behind or self._behind[name][0] != found.done_until:
            self._behind[name] = found.done_until, now
        return now < self._behind[name][1] + _YIELD_SECONDS

    def _send(self, entry: Any, id: str) -> None:
        logger.info("Scheduler: Sending due task %s (%s)", entry.name, entry.task)
        entry = copy.copy(entry)
        entry.options = {"task_id": id, **entry.options}
        try:
            self.apply_async(entry, advance=False)
        except SchedulingError as error:
            if isinstance(cause := error.__context__, (StoreError, OperationalError)):
                raise cause from None  # The tick stays taken, and is sent again.
            logger.exception("The entry %r cannot be sent, so this tick is skipped", entry.name)

    def _forget_old_entries(self, broker: Broker, now: float) -> None:
        for name, text in broker.records.all(TABLE).items():
            found = EntryProgress.parse(text)
            if name not in self.schedule and (found.next_run or found.done_until) < now - _FORGET_SECONDS:
                broker.records.swap(TABLE, name, text, None)


def _is_from_the_future(schedule: Any, found: EntryProgress, now: float) -> bool:
    """Whether a wrong clock would cost several ticks. A single one has run early, and is not repeated."""
    if found.done_until <= now + _CLOCK_SECONDS:
        return False
    if not has_fixed_ticks(schedule):
        return True
    return next(itertools.islice(ticks_after(schedule, now), 1, None), math.inf) <= found.done_until
