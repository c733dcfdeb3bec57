"""The claims that one channel holds, from the store's hand to their settling."""

import itertools
import math
from collections.abc import Callable

from kombu_hermes.errors import StoreError, StoreUnavailable, fingerprint
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import Claim, Failure
from kombu_hermes.transport.complaints import Complaints, logger

Settlement = Callable[[Store, Claim], None]

_ANY = -math.inf


def ack(store: Store, claim: Claim) -> None:
    store.ack(claim)


def release(store: Store, claim: Claim) -> None:
    store.release(claim)


def fail(failure: Failure) -> Settlement:
    def settlement(store: Store, claim: Claim) -> None:
        try:
            store.fail(claim, failure)
        except StoreUnavailable:
            raise
        except StoreError as error:  # Held until a repair, bad messages would fill the prefetch.
            text = "A message in %r cannot go to failed, and returns when its lease ends (%s): %s"
            logger.error(text, claim.queue, fingerprint(claim.body), error)

    return settlement


class Holdings:
    """Settling is safe from any thread: each step here is one atomic operation on a set or a dict."""

    def __init__(self, store: Store, wake: Callable[[], None], complaints: Complaints) -> None:
        self._store = store
        self._wake = wake
        self._complaints = complaints
        self._tags = itertools.count(1)
        self._wanted_room: float | None = None  # The settling that frees this much wakes the consumer.
        self.prefetch = 0
        self.claims: set[Claim] = set()
        self.lost: set[Claim] = set()
        self.delivered: dict[int, Claim] = {}
        self._postponed: dict[Claim, Settlement] = {}
        #: A message on its last chance. It runs alone, so that one more crash is surely its own.
        self.suspect: Claim | None = None

    def room(self, most: int) -> int:
        """How many more claims the prefetch allows. After a 0, the next settling wakes the consumer."""
        self._wanted_room = _ANY  # Before looking, or a settling in between would go unnoticed.
        room = 0 if self.suspect else min(most, self.prefetch - len(self.claims)) if self.prefetch else most
        self._wanted_room = _ANY if room <= 0 else None
        return max(room, 0)

    def has_room(self, wanted: int) -> bool:
        """After a no, the settling that frees so much wakes the consumer."""
        self._wanted_room = wanted
        return self.prefetch - len(self.claims) >= wanted

    def is_alone(self) -> bool:
        """After a no, the next settling wakes the consumer."""
        self._wanted_room = _ANY
        return len(self.claims) == 1

    def tag(self, claim: Claim) -> int:
        tag = next(self._tags)
        self.delivered[tag] = claim
        return tag

    def settle_tag(self, tag: int, settlement: Settlement) -> None:
        if claim := self.delivered.pop(tag, None):
            self.settle(claim, settlement)

    def settle(self, claim: Claim, settlement: Settlement, store: Store | None = None) -> None:
        """If the store refuses, the claim stays held and renewed, and the keeper tries again."""
        try:
            settlement(store or self._store, claim)
        except StoreError as error:
            self._complaints.log(error)
            self._postponed[claim] = settlement
            return
        self.claims.discard(claim)
        self.lost.discard(claim)
        if claim is self.suspect:
            self.suspect = None
        if (wanted := self._wanted_room) is not None and self.prefetch - len(self.claims) >= wanted:
            self._wanted_room = None
            self._wake()

    def retry(self, store: Store) -> None:
        for claim in list(self._postponed):
            if settlement := self._postponed.pop(claim, None):
                self.settle(claim, settlement, store)
                if claim in self._postponed:
                    return

    def release_delivered(self) -> None:
        for tag in list(self.delivered):
            self.settle_tag(tag, release)
