"""What PHP meant by a value that does not have the type which a model wants."""

import contextlib
import re
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

_WANTS_OBJECT = {"model_type", "model_attributes_type", "dataclass_type"}
_WANTS_DICT = {"dict_type", "mapping_type", "ordered_dict_type"}
_WANTS_LIST = {"list_type", "tuple_type", "set_type", "frozen_set_type", "deque_type", "is_instance_of"}
_INTEGER = re.compile(r"-?\d{1,19}", re.ASCII)
#: PHP keeps an abbreviation as a fixed offset. These have one meaning; CST and IST have several.
_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_HOURS |= {"MSK": 3, "JST": 9, "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}


def reinterpret(value: Any, error_type: str) -> Any:
    """``error_type`` is pydantic's. The value comes back as it is if no habit of PHP's explains it."""
    if isinstance(value, list):
        # json_encode writes an array as a list whenever its keys are 0, 1, 2 and so on, or it has none.
        if error_type in _WANTS_DICT or (error_type in _WANTS_OBJECT and not value):
            return {str(index): each for index, each in enumerate(value)}
    elif isinstance(value, dict):
        if error_type in _WANTS_LIST and all(_INTEGER.fullmatch(str(key)) for key in value):
            return list(value.values())
        if error_type in ("datetime_type", "date_type"):
            with contextlib.suppress(LookupError, OSError, TypeError, ValueError):
                moment = datetime.fromisoformat(value["date"]).replace(tzinfo=_zone(value))
                return moment.date() if error_type == "date_type" else moment
    elif isinstance(value, str) and error_type in ("literal_error", "enum") and _INTEGER.fullmatch(value):
        return int(value)
    return value


def _zone(date_time: dict[str, Any]) -> tzinfo | None:
    kind, name = int(date_time["timezone_type"]), date_time["timezone"]
    if kind == 1:
        return datetime.strptime(name, "%z").tzinfo
    return timezone(timedelta(hours=_HOURS[name])) if kind == 2 or name == "UTC" else ZoneInfo(name)
