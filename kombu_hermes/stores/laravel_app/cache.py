"""What we need of Laravel's cache, wherever it is."""

from collections.abc import Iterator, Sequence
from typing import Protocol


class Cache(Protocol):
    """One of the application's cache stores. Keys here include the cache's prefix."""

    #: What config/cache.php calls such a store, unless it was renamed.
    name: str

    def is_there(self) -> bool:
        """Whether the application can have this store at all."""

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """Each value that has not expired: a number as its digits, and anything else as PHP serialized it."""

    def set_number(self, key: str, digits: bytes) -> None:
        """Keep a number for ever."""

    def lock_owners(self, keys: Sequence[str]) -> dict[str, str]:
        """The owners of those of these locks that are held."""

    def locks_with(self, fragment: str) -> Iterator[str]:
        """The held locks that have this text anywhere in their key. It may read every key."""

    def free_lock(self, key: str, owner: str) -> None:
        """Delete the lock if this is still its owner, atomically."""
