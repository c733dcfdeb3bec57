"""Lua scripts, kept in files beside the code that runs them, and the limits that they keep to."""

import hashlib
import time
from collections.abc import Callable
from importlib import resources

from kombu_hermes.stores.redis.presence import GRACE, PRESENCE_PREFIX

#: A script or a batch stops once it has handled this many bytes, so that Redis is never held for long.
MOST_BYTES = 2 * 1024 * 1024
#: A claim looks this many seconds ahead for the next due message, so no queue rests for longer.
HORIZON = 60.0
_REPEAT_SECONDS = 0.5


def read_lua(package: str, *names: str) -> str:
    """Join ``lua/<name>.lua`` of a package. Lua in Redis has no imports, so helpers go first."""
    directory = resources.files(package) / "lua"
    return "".join((directory / f"{name}.lua").read_text("utf-8") for name in names)


BASICS = (
    f"local MOST_BYTES, HORIZON, GRACE = {MOST_BYTES}, {HORIZON}, {GRACE}\n"
    f"local PRESENCE_PREFIX = '{PRESENCE_PREFIX}'\n{read_lua(__package__, 'basics')}"
)


class Script:
    """A script's source, and the name by which Redis knows it."""

    def __init__(self, source: str) -> None:
        self.source = source.encode()
        #: What to send in its place when its reply was lost, and it may have run.
        self.resent = self
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()

    @classmethod
    def load(cls, package: str, *names: str, preamble: str = "") -> "Script":
        return cls(preamble + read_lua(package, *names))


def repeat_briefly(has_more: Callable[[], object]) -> None:
    """Repeat a step of maintenance while it has more to do, but not so long that a renewal is late."""
    deadline = time.monotonic() + _REPEAT_SECONDS
    while has_more() and time.monotonic() < deadline:
        pass
