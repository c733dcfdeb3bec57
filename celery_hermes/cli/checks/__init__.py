"""The doctor's checks. Each looks at one thing, changes nothing, and yields what it finds wrong."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

#: A problem loses or blocks messages now. A warning may, or may be what was intended.
Level = Literal["ok", "skipped", "warning", "problem"]


class Finding(NamedTuple):
    level: Level
    detail: str = ""
    fix: str = ""


Checks = dict[str, Callable[[], Iterable[Finding]]]

#: How many messages a check reads from one place.
SAMPLE = 200
