"""Decides which message a connection's consumers get next."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kombu_hermes.error_log import ErrorLog
from kombu_hermes.options import Options
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import Claim
from kombu_hermes.transport.consumer.delivery import Delivery
from kombu_hermes.transport.consumer.held_claims import HeldClaims
from kombu_hermes.transport.consumer.outage import Outage
from kombu_hermes.transport.consumer.settlements import ACK, RELEASE

_LONGEST_SLEEP = 60.0
_RETRY_SECONDS = 0.5
#: Nothing wakes us when the worker's allowance grows, so look again this soon.
_ALLOWANCE_SECONDS = 0.01
_REFRESH_SECONDS = 0.001
_GATHER_PER_CLAIM = 5
_LONGEST_EARNED_GATHER = 0.1


@dataclass(frozen=True)
class Subscription:
    """One consumer of one queue."""

    held: HeldClaims
    queue: str
    store_queue: str
    no_ack: bool
    #: Turns a held claim into a delivery, or settles it and returns None.
    admit: Callable[[Claim], Delivery | None]
    callback: Callable[[Delivery], object]
    cancel: Callable[[], None]


@dataclass(slots=True)
class _Group:
    """Queues taken in strict order: a channel's shared ones, or one private one. Groups take turns."""

    held: HeldClaims
    no_ack: bool
    subscriptions: dict[str, Subscription] = field(default_factory=dict)
    queues: list[str] = field(default_factory=list)  # Those not paused, highest first.
    buffer: deque[Claim] = field(default_factory=deque)
    look_at: float | None = None  # When to look again, whatever the store says.
    was_empty: bool = False
    had_no_room: bool = False
    gather_until: float = 0.0
    is_gathering: bool = False


class Dispatcher:
    """Claims within each channel's prefetch, and calls the consumers. Only the consuming thread steps it."""

    def __init__(self, store: Store, options: Options, errors: ErrorLog, outage: Outage) -> None:
        self._store = store
        self._outage = outage
        self._options = options
        self._errors = errors
        self._last_chance = max(1, options.max_deliveries - 1)
        self._groups: list[_Group] = []
        self._turn = 0
        self._no_ack_groups: list[_Group] = []
        self._was_idle = False
        self._refreshed_at = 0.0
        self._paused_now: frozenset[str] = frozenset()
        self.subscriptions: list[Subscription] = []
        #: The lease thread replaces this set, and the next step notices.
        self.paused = self._paused_now
        #: Log the store's errors and wait for its repair, where raising would end or restart a worker.
        self.outlasts_errors = False
        #: For at least this long after a claim, the next one waits for half of the prefetch to be free.
        self.gather_seconds = 0.0
        #: How many more messages that need an ack may be delivered now, whatever the prefetch.
        self.allowance: Callable[[], int] | None = None

    def add(self, subscription: Subscription) -> None:
        self._store.watch(subscription.store_queue)
        self.subscriptions = [*self.subscriptions, subscription]
        self._regroup()

    def remove(self, subscription: Subscription) -> None:
        self.subscriptions = [each for each in self.subscriptions if each is not subscription]
        self._regroup()
        if all(each.store_queue != subscription.store_queue for each in self.subscriptions):
            self._store.unwatch(subscription.store_queue)

    def _regroup(self) -> None:
        for group in self._groups:
            while group.buffer:  # Newest first, since a store may return each to the head of its queue.
                group.held.settle(group.buffer.pop(), RELEASE)
        self._paused_now = self.paused
        groups: dict[object, _Group] = {}
        for each in sorted(
            self.subscriptions, key=lambda each: -(self._options.priority_of(each.store_queue) or 0)
        ):
            key: object = (each.held, each.no_ack)
            is_repeated = key in groups and each.store_queue in groups[key].subscriptions
            if is_repeated or self._options.priority_of(each.store_queue) is None:
                key = each
            group = groups.setdefault(key, _Group(each.held, each.no_ack))
            group.subscriptions[each.store_queue] = each
            if each.queue not in self._paused_now:
                group.queues.append(each.store_queue)
        self._groups = list(groups.values())
        self._no_ack_groups = [each for each in self._groups if each.no_ack]

    def step(self, *, woken: bool = False) -> bool | None:
        """True after a delivery, False after settling a message unseen, and None with nothing to do."""
        if self.paused is not self._paused_now:
            self._regroup()
        if woken or time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refresh()
            woken = True
        for number, group in self._in_turn():
            started = time.monotonic()
            try:
                claim = self._next_claim(group, refreshed=woken)
                if claim is None:
                    continue
                subscription = group.subscriptions[claim.queue]
                delivery = subscription.admit(claim)
            except Exception as error:
                self._outage.note_failure(started)
                group.look_at = time.monotonic() + _RETRY_SECONDS
                self._raise_or_log(error)
                continue
            group.buffer.popleft()
            self._turn, self._was_idle = number + 1, False
            if delivery is None:
                return False
            if group.no_ack:
                group.held.settle_tag(delivery.delivery_tag, ACK)
            subscription.callback(delivery)
            return True
        self._was_idle = True
        return None

    def _in_turn(self) -> Iterator[tuple[int, _Group]]:
        """The groups worth asking. With hundreds of queues, asking each would cost more than a task."""
        groups, empty_until, now = self._groups, self._store.empty_until(), time.monotonic()
        turn, full = min(self._turn, len(groups)), None
        numbers = itertools.chain(range(turn, len(groups)), range(turn))
        # After a sleep, control messages go first and cost no turn, since one may revoke the next task.
        first = [(turn - 1, each) for each in self._no_ack_groups] if self._was_idle else []
        for number, group in itertools.chain(first, ((each, groups[each]) for each in numbers)):
            if group.was_empty:
                if len(group.queues) == 1 and empty_until.get(group.queues[0], 0.0) > now:
                    continue
            elif group.had_no_room and group.held is full:
                continue
            yield number, group
            if group.had_no_room:
                full = group.held

    def _next_claim(self, group: _Group, *, refreshed: bool) -> Claim | None:
        """The first claim in the group's buffer. An empty buffer is filled from the store first."""
        group.was_empty = group.had_no_room = group.is_gathering = False
        if group.look_at is not None:
            if time.monotonic() < group.look_at:
                return None
            group.look_at = None
        held, most = group.held, self._store.batch_size
        if self.allowance and not group.no_ack and (most := min(most, self.allowance())) <= 0:
            group.look_at = time.monotonic() + _ALLOWANCE_SECONDS
            return None
        if not group.buffer:
            if not group.queues:
                return None
            if not (room := most if group.no_ack else held.room(most)):
                group.had_no_room = True
                return None
            batch = min(most, held.prefetch // 2)
            if room < batch and time.monotonic() < group.gather_until and not held.has_room(batch):
                group.is_gathering = True
                return None
            if not refreshed and len(group.queues) > 1:  # Strict order needs the latest news.
                self._refresh()
            started = time.monotonic()
            claims = self._store.claim(group.queues, room)
            if not claims:
                group.was_empty = True
                return None
            group.gather_until = self._end_of_gathering(started) if len(claims) == room else 0.0
            held.claims.update(claims)
            group.buffer.extend(claims)
        claim = group.buffer[0]
        if self._last_chance <= claim.crashes < self._options.max_deliveries and not group.no_ack:
            return self._isolate(group, claim)
        return claim

    def _end_of_gathering(self, claim_started: float) -> float:
        """The more a claim costs, as in SQL, the longer it is worth waiting to share the next one."""
        now = time.monotonic()
        earned = min(_GATHER_PER_CLAIM * (now - claim_started), _LONGEST_EARNED_GATHER)
        return now + max(self.gather_seconds, earned) if self.gather_seconds else 0.0

    def _isolate(self, group: _Group, claim: Claim) -> Claim | None:
        """Deliver a message on its last chance only when nothing else is held, so a crash is its own."""
        held = group.held
        if held.isolated is None:
            held.isolated = claim
        while len(group.buffer) > (held.isolated is claim):
            held.settle(group.buffer.pop(), RELEASE)
        return claim if held.isolated is claim and held.is_alone() else None

    def _refresh(self) -> None:
        self._refreshed_at = time.monotonic()
        try:
            self._store.refresh()
        except Exception as error:
            self._raise_or_log(error)

    def _raise_or_log(self, error: Exception) -> None:
        if not self.outlasts_errors:
            raise error
        self._errors.log(error)

    def idle_seconds(self) -> float:
        """How long to sleep after a step that found nothing to do, unless woken."""
        now = time.monotonic()
        moments = [each.gather_until if each.is_gathering else each.look_at for each in self._groups]
        seconds = min((moment - now for moment in moments if moment), default=_LONGEST_SLEEP)
        if empty := [queue for group in self._groups if group.was_empty for queue in group.queues]:
            seconds = min(seconds, self._store.idle_seconds(empty))
        return max(seconds, 0.0)
