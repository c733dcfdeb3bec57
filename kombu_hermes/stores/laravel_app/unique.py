"""The locks of unique jobs. Python runs such a job only if it can free the lock afterwards."""

import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kombu_hermes.errors import StoreError
from kombu_hermes.formats.laravel_unique import HASHED_KEY, LOCK_PREFIX, LockClues, lock_clues
from kombu_hermes.stores.laravel_app.cache import Cache
from kombu_hermes.stores.laravel_app.options import AppOptions
from kombu_hermes.stores.php_only import PhpOnlyClaim
from kombu_hermes.stores.values import Claim, Copy, State, Stored

_OUT_OF_REACH = (
    "Only PHP can run this job: it holds a unique lock that Python cannot find. "
    "Check the option 'cache_prefix', or set forward_to"
)
#: A search may read every key, so its answer is used for this many times as long as it took.
_SEARCH_REST = 100
_MOST_SEARCHES = 1000
#: Early releases put no colon before the id, so only a letter or a backslash shows a longer class name.
_AFTER_NAME = r"(?![A-Za-z\\])"


class Lock(NamedTuple):
    """A lock as it was found, so that a later job's lock under the same key is never freed."""

    cache: int
    key: str
    owner: str


@dataclass(slots=True, eq=False)
class LockHoldingClaim(Claim):
    """A claim on a unique job whose lock has been found."""

    lock: Lock | None = None


class UniqueLocks:
    """Finds each claimed job's lock, and frees it. It is freed before the job goes, so no crash leaves it."""

    def __init__(self, caches: Sequence[Cache], options: AppOptions) -> None:
        self._caches = caches
        self._options = options
        self._searches: dict[str, tuple[bool, float]] = {}

    def examine(self, claims: list[Claim], release: Callable[[Claim], None]) -> list[Claim]:
        """The same claims, with their locks, or marked as PHP's. On an error, they are released."""
        clues = [self._clues(claim) for claim in claims]
        if not any(clues):
            return claims
        try:
            held = self._held([each for each in clues if each])
            return [
                self._judged(claim, each, held) if each else claim
                for claim, each in zip(claims, clues, strict=True)
            ]
        except StoreError:
            with contextlib.suppress(StoreError):  # They then return when their leases end.
                for claim in claims:
                    release(claim)
            raise

    def free(self, claim: Claim, copies: Sequence[Copy] = ()) -> None:
        """The job is over, unless one of the copies that replace it will run."""
        if isinstance(claim, LockHoldingClaim) and claim.lock and all(each.failure for each in copies):
            self._free(claim.lock)

    def lock_of(self, stored: Stored) -> Callable[[], None]:
        """Return what frees the lock of a job that an operator deletes. A failed job's is free already."""
        clues = None if stored.state is State.FAILED else self._clues(stored)
        lock = clues and _own_lock(clues, self._held([clues]))
        return lambda: self._free(lock) if lock else None

    def _clues(self, job: Claim | Stored) -> LockClues | None:
        return None if self._options.priority_of(job.queue) is None else lock_clues(job.body)

    def _free(self, lock: Lock) -> None:
        self._caches[lock.cache].free_lock(lock.key, lock.owner)

    def _held(self, clues: list[LockClues]) -> dict[str, Lock]:
        if (prefix := self._options.cache_prefix) is None:
            return {}
        keys = list({prefix + key for each in clues for key in each.keys})
        return {
            key.removeprefix(prefix): Lock(number, key, owner)
            for number, cache in enumerate(self._caches)
            for key, owner in (cache.lock_owners(keys) if keys else {}).items()
        }

    def _judged(self, claim: Claim, clues: LockClues, held: dict[str, Lock]) -> Claim:
        if lock := _own_lock(clues, held):
            if self._options.unique_until_processing.isdisjoint(clues.names):
                return LockHoldingClaim(**_fields(claim), lock=lock)
            if clues.owner or not claim.redelivered:
                self._free(lock)
        elif held.keys().isdisjoint(clues.keys) and self._may_hold_unseen_lock(clues):
            return PhpOnlyClaim(**_fields(claim), reason=_OUT_OF_REACH)
        return claim

    def _may_hold_unseen_lock(self, clues: LockClues) -> bool:
        if clues.is_declared:
            visible = [cache.name for cache in self._caches if cache.is_there()]
            if self._options.cache_prefix is None or clues.cache_store not in visible:
                return True
        if clues.is_key_stated:  # It has expired or been freed, unless our prefix is wrong.
            return self._is_any_lock(clues.keys[0], re.escape(clues.keys[0]) + r"\Z")
        # The job does not say whether it is unique, but any lock that names its class does.
        starts = [LOCK_PREFIX + name for name in clues.names]
        return any(self._is_any_lock(start, re.escape(start) + _AFTER_NAME) for start in starts) or (
            clues.may_be_hashed and self._is_any_lock(LOCK_PREFIX, HASHED_KEY.pattern)
        )

    def _is_any_lock(self, fragment: str, pattern: str) -> bool:
        found, until = self._searches.get(pattern, (False, 0.0))
        if (started := time.monotonic()) >= until:
            found = any(
                re.search(pattern, key) for cache in self._caches for key in cache.locks_with(fragment)
            )
            if len(self._searches) > _MOST_SEARCHES:
                self._searches = {}
            self._searches[pattern] = found, started + _SEARCH_REST * (time.monotonic() - started)
        return found


def _own_lock(clues: LockClues, held: dict[str, Lock]) -> Lock | None:
    locks = (held[key] for key in clues.keys if key in held)
    return next((lock for lock in locks if clues.owner in (None, lock.owner)), None)


def _fields(claim: Claim) -> dict[str, Any]:
    return {field.name: getattr(claim, field.name) for field in dataclasses.fields(Claim)}
