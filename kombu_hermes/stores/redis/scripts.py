"""Lua scripts, kept in files beside the code that runs them."""

import hashlib
from importlib import resources

#: A script or a batch stops once it has handled this many bytes, so that Redis is never held for long.
MOST_BYTES = 2 * 1024 * 1024


class Script:
    """A script's source, and the name by which Redis knows it."""

    def __init__(self, source: str) -> None:
        self.source = source.encode()
        #: What to send in its place when its reply was lost, and it may have run.
        self.resent = self
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()

    @classmethod
    def load(cls, package: str, *names: str, preamble: str = "") -> "Script":
        """Join ``lua/<name>.lua`` of a package. Lua in Redis has no imports, so helpers go first."""
        directory = resources.files(package) / "lua"
        return cls(preamble + "".join((directory / f"{name}.lua").read_text("utf-8") for name in names))
