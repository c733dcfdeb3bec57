"""The geometry of the chart of throughput and failures."""

import time
from dataclasses import dataclass
from typing import Any

from celery_hermes.operations.stats import Stats

#: From the bottom of a bar up. Failures stand on the axis, where a few can still be seen and compared.
SERIES = ("failed", "retried", "forwarded", "done")
_HEIGHT = 100
_LEAST_HEIGHT = 1.5
_TICKS = 4


@dataclass(frozen=True)
class Bar:
    """One minute or hour. Each part is a series, its top and its height."""

    label: str
    parts: list[tuple[str, float, float]]


@dataclass(frozen=True)
class Chart:
    """Stacked bars in a box that is 100 high."""

    bars: list[Bar]
    top: int
    ticks: list[str]
    unit: str


def chart_of(stats: Stats) -> Chart:
    periods, is_hourly = stats.periods, stats.period_seconds >= 3600
    top = _round_up(max(sum(period[name] for name in SERIES) for period in periods))
    times = [
        time.strftime("%a %H:%M" if is_hourly else "%H:%M", time.gmtime(each["start"])) for each in periods
    ]
    return Chart(
        [_bar(period, when, top) for period, when in zip(periods, times, strict=True)],
        top,
        [times[(len(times) - 1) * tick // _TICKS] for tick in range(_TICKS + 1)],
        "hour" if is_hourly else "minute",
    )


def _bar(period: dict[str, Any], when: str, top: int) -> Bar:
    parts, edge = [], float(_HEIGHT)
    for name in filter(period.get, SERIES):
        height = min(max(period[name] / top * _HEIGHT, _LEAST_HEIGHT), edge)
        edge -= height
        parts.append((name, round(edge, 2), round(height, 2)))
    numbers = ", ".join(f"{period[name]:,} {name}" for name in reversed(SERIES) if period[name])
    return Bar(f"{when} UTC: {numbers or 'nothing'}", parts)


def _round_up(highest: int) -> int:
    """The next round number whose half is round too."""
    scale = int(10 ** max(len(str(highest)) - 2, 0))
    return next(
        step * scale for step in (4, 10, 12, 16, 20, 30, 40, 50, 60, 80, 100) if step * scale >= highest
    )
