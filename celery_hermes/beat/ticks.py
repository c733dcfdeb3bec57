"""When a schedule falls due, in a way that every process agrees on."""

import itertools
import uuid
from collections.abc import Iterator
from datetime import date, datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from celery import schedules

#: 29 February falls on a given weekday once in 28 years, or in 40 around the turn of a century.
_MOST_DAYS = 41 * 366
_MICRO = 1_000_000
_IDS = uuid.UUID("8d0e2b0c-6a56-4b0e-9a0f-5d1c7e3f42a1")


def tick_id(app_name: str | None, entry_name: str, tick: float) -> str:
    """The task's id, by which a process can look for a tick that another may have sent."""
    return str(uuid.uuid5(_IDS, f"{app_name} {entry_name} {tick!r}"))


def has_fixed_ticks(schedule: Any) -> bool:
    """False for a solar schedule or an app's own class, which can only be asked whether it is due now."""
    return type(schedule).is_due in (schedules.schedule.is_due, schedules.crontab.is_due)


def ticks_after(schedule: Any, moment: float) -> Iterator[float]:
    """Unix times, in order. An interval counts from the epoch."""
    if isinstance(schedule, schedules.crontab):
        return _crontab_ticks(schedule, moment)
    step = max(round(schedule.seconds * _MICRO), 1000)
    return (number * step / _MICRO for number in itertools.count(round(moment * _MICRO) // step + 1))


def next_tick(schedule: Any, last: float, now: float) -> float | None:
    if has_fixed_ticks(schedule):
        return next(ticks_after(schedule, max(last, now)), None)
    is_due, seconds = schedule.is_due(datetime.fromtimestamp(last, timezone.utc))
    return now if is_due else None if seconds is None else now + float(seconds)


def _crontab_ticks(crontab: Any, moment: float) -> Iterator[float]:
    zone = crontab.now().tzinfo if crontab.nowfun else None
    zone = zone or crontab.tz
    if name := getattr(zone, "zone", None):  # pytz's zones go wrong when they are attached to a time.
        zone = ZoneInfo(name)
    # A time that a change of the clocks skips can land on the day after.
    first = datetime.fromtimestamp(moment - 2 * 3600, zone).date()
    for day in (first + timedelta(days) for days in range(_MOST_DAYS)):
        is_listed = day.month in crontab.month_of_year and day.day in crontab.day_of_month
        if is_listed and day.isoweekday() % 7 in crontab.day_of_week:
            for tick in sorted(_ticks_on(crontab, day, zone)):
                if tick > moment:
                    yield (moment := tick)


def _ticks_on(crontab: Any, day: date, zone: tzinfo) -> set[float]:
    """As in cron, a repeated hour counts twice only for an entry that runs every hour."""
    folds = (0, 1) if len(crontab.hour) == 24 else (0,)
    return {
        datetime(day.year, day.month, day.day, hour, minute, tzinfo=zone, fold=fold).timestamp()
        for hour, minute, fold in itertools.product(crontab.hour, crontab.minute, folds)
    }
