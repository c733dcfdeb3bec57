"""PHP values in the properties of Laravel's object jobs."""

from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any
from zoneinfo import ZoneInfo

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.php.writer import PhpEnum, PhpObject, Private, Protected

__all__ = ["PhpEnum", "PhpObject", "Private", "Protected", "to_datetime"]

_OFFSET, _REGION = 1, 3  # PHP's timezone_type. The other, 2, is an abbreviation.


def to_datetime(value: Mapping[str, Any]) -> datetime:
    """Convert a DateTime, DateTimeImmutable or Carbon from a job's payload."""
    try:
        date, kind, zone = value["date"], value["timezone_type"], value["timezone"]
        if zone in ("UTC", "GMT", "Z"):
            return datetime.fromisoformat(date).replace(tzinfo=timezone.utc)
        if kind == _OFFSET:
            return datetime.fromisoformat(date + zone)
        if kind == _REGION:
            return datetime.fromisoformat(date).replace(tzinfo=ZoneInfo(zone))
    except (LookupError, OSError, TypeError, ValueError):
        raise SerializeError("The value is not a PHP date in a known time zone") from None
    raise SerializeError("The date's time zone is an abbreviation, whose offset only PHP knows")
