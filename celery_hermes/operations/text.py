"""Values as people read and type them."""

import math
import re
from datetime import datetime, timezone

from kombu_hermes.message import unix_seconds

_UNITS = {"y": 365 * 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)([ywdhms])", re.ASCII)
#: Numbers that exports write for a time. As Unix seconds they would be due at once, or never.
_NOT_SECONDS = {
    r"\d{5}": "a spreadsheet's day number",
    r"20\d{6}(\d{4}|\d{6})?": "a date without its hyphens",
    r"\d{13,}": "milliseconds, or a finer unit",
}


def printable(text: str, limit: int | None = None) -> str:
    """Spell out whatever a terminal would obey or hide: escapes, newlines, direction overrides."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 3] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plural(count: int, noun: str = "message") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(seconds: float) -> str:
    """A length of time in its two largest units, such as ``3h 20m``."""
    if seconds >= 1000 * _UNITS["y"]:
        return "over 999y"
    whole = max(0, int(seconds))
    for large, small in ("yd", "dh", "hm", "ms"):
        if whole >= _UNITS[large]:
            count, rest = divmod(whole, _UNITS[large])
            return (
                f"{count}{large} {rest // _UNITS[small]}{small}"
                if rest >= _UNITS[small]
                else f"{count}{large}"
            )
    return f"{whole}s"


def fine_span(seconds: float) -> str:
    """Like ``span``, but it tells lengths under a minute apart."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.1f}ms" if seconds < 0.01 else f"{seconds * 1000:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 60 else span(seconds)


def moment(seconds: float, now: float) -> str:
    try:
        date = datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (OverflowError, OSError, ValueError):
        date = f"{seconds:g}"
    return f"{date} (in {span(seconds - now)})" if seconds > now else f"{date} ({span(now - seconds)} ago)"


def parse_duration(text: str) -> float:
    """Seconds from ``90``, ``15m`` or ``1h30m``. Raises ValueError."""
    compact = text.replace(" ", "")
    if compact[-1:].isdecimal() and not _DURATION_PART.search(compact):
        compact += "s"
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _DURATION_PART.findall(compact))
    if not compact or _DURATION_PART.sub("", compact) or not math.isfinite(seconds):
        raise ValueError("expected a length of time such as 90, 15m, 2h, 30d or 1y")
    return seconds


def parse_time(text: str) -> float:
    """Unix seconds from themselves or from ISO 8601, where no offset means UTC. Raises ValueError."""
    text, advice = text.strip(), "Unix seconds, or a time such as 2030-01-31T09:00:00Z"
    if number := re.fullmatch(r"(\d+)(\.\d+)?", text):
        for pattern, kind in _NOT_SECONDS.items():
            if re.fullmatch(pattern, number[1]):
                raise ValueError(f"this looks like {kind}. Give {advice}")
        return float(text)
    try:
        return unix_seconds(datetime.fromisoformat(re.sub(r"(?i)\s*(Z|UTC)$", "+00:00", text)))
    except (OverflowError, ValueError):
        raise ValueError(f"expected {advice}") from None
