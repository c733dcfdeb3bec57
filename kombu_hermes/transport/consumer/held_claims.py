"""The claims that one channel holds, from claiming to settling."""

import itertools
import math
import time
from collections.abc import Callable

from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError, is_temporary
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import Claim
from kombu_hermes.transport.consumer.outage import Outage
from kombu_hermes.transport.consumer.settlements import Fail, Settlement

_ANY = -math.inf
_RETRY_ROUND_SECONDS = 0.1


class HeldClaims:
    """Counts claims against the prefetch, and settles them.

    Any thread may settle. There is no lock, since each step is one atomic operation on a set or a dict.
    """

    def __init__(self, store: Store, wake: Callable[[], None], errors: ErrorLog, outage: Outage) -> None:
        self._store = store
        self._outage = outage
        self._wake = wake
        self._errors = errors
        self._tags = itertools.count(1)
        self._wanted_room: float | None = None  # The consumer is woken once this much room is free.
        self._refused: dict[Claim, Settlement] = {}
        self.prefetch = 0
        self.claims: set[Claim] = set()
        self.lost: set[Claim] = set()
        self.delivered: dict[int, Claim] = {}
        #: A message on its last chance. Nothing else is claimed until it is settled.
        self.isolated: Claim | None = None

    def room(self, most: int) -> int:
        """How many more claims the prefetch allows. If none, the next settling wakes the consumer."""
        self._wanted_room = _ANY  # Set before counting, or a settling in between would wake nobody.
        room = 0 if self.isolated else min(most, self.prefetch - len(self.claims)) if self.prefetch else most
        self._wanted_room = _ANY if room <= 0 else None
        return max(room, 0)

    def has_room(self, wanted: int) -> bool:
        """If not, the consumer is woken once there is that much room."""
        self._wanted_room = wanted
        return self.prefetch - len(self.claims) >= wanted

    def is_alone(self) -> bool:
        """Whether only one claim is held. If not, the next settling wakes the consumer."""
        self._wanted_room = _ANY
        return len(self.claims) == 1

    def tag(self, claim: Claim) -> int:
        tag = next(self._tags)
        self.delivered[tag] = claim
        return tag

    def settle_tag(self, tag: int, settlement: Settlement) -> None:
        if claim := self.delivered.pop(tag, None):
            self.settle(claim, settlement)

    def settle_delivered(self, settlement: Settlement) -> None:
        """Newest first, since a store may return each to the head of its queue."""
        for tag in reversed(list(self.delivered)):
            self.settle_tag(tag, settlement)

    def settle(self, claim: Claim, settlement: Settlement, store: Store | None = None) -> None:
        """If the store refuses, the claim stays held and renewed, and ``retry_refused`` tries again."""
        if store is None and self._outage.is_on:
            self._refused[claim] = settlement
            return
        started = time.monotonic()
        try:
            settlement.apply(store or self._store, claim)
        except StoreError as error:
            self._outage.note_failure(started)
            self._errors.log(error)
            self._refused[claim] = settlement
            # While failed needs a repair, bad messages must not fill the prefetch. Their leases run out.
            if is_temporary(error) or not isinstance(settlement, Fail):
                return
        except BaseException:  # As when gevent's time limit strikes.
            self._refused[claim] = settlement
            raise
        else:
            self._outage.end()
        self.claims.discard(claim)
        self.lost.discard(claim)
        if claim is self.isolated:
            self.isolated = None
        if (wanted := self._wanted_room) is not None and self.prefetch - len(self.claims) >= wanted:
            self._wanted_room = None
            self._wake()

    def retry_refused(self, store: Store) -> None:
        """A slow refusal ends the round, so that a store which never answers costs one timeout."""
        until = time.monotonic() + _RETRY_ROUND_SECONDS
        for claim in list(self._refused):
            if settlement := self._refused.pop(claim, None):
                self.settle(claim, settlement, store)
                if claim in self._refused and time.monotonic() > until:
                    return
