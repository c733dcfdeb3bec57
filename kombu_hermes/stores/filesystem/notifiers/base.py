"""What every notifier offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class News(NamedTuple):
    """What a notifier has seen since it was last read."""

    arrived: Sequence[tuple[int, str]]  # The watch, and the name of a file.
    opened: Sequence[tuple[int, str]] = ()  # Files that were created in place, and may not be whole yet.
    ended: Sequence[int] = ()  # Watches whose directory has gone.
    overflowed: bool = False


class Notifier(Protocol):
    """Reports the files that arrive in watched directories. It opens its descriptor on first use."""

    def fileno(self) -> int | None:
        """Readable while there is news."""

    def watch(self, directory: str, root: str) -> int | None:
        """The watch's number, or None if the caller has to poll. ``root`` is the store's directory."""

    def unwatch(self, watch: int) -> None: ...

    def read(self) -> News | None:
        """Never waits."""

    def close(self) -> None: ...
