"""What a check of the doctor's is. Each looks at one thing, changes nothing, and yields what is wrong."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

#: A problem loses or blocks messages now. A warning may, or may be what was intended.
Level = Literal["ok", "skipped", "warning", "problem"]


class Finding(NamedTuple):
    """What one check found, and what to do about it."""

    level: Level
    detail: str = ""
    fix: str = ""


Checks = dict[str, Callable[[], Iterable[Finding]]]

#: How many messages a check reads from one place.
SAMPLE = 200
