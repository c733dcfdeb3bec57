"""What the lease thread does each second."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator

from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError, fingerprint
from kombu_hermes.transport.consumer.dispatcher import Dispatcher
from kombu_hermes.transport.consumer.held_claims import HeldClaims
from kombu_hermes.transport.routing import revokes
from kombu_hermes.transport.routing.bindings import Binding, Bindings
from kombu_hermes.transport.routing.declarations import SWEEP_SECONDS, Declarations
from kombu_hermes.transport.routing.transient import TransientQueues

logger = logging.getLogger("kombu_hermes")

TICK_SECONDS = 1.0
#: Claims are renewed this often even with no timeout of ours, since PHP's workers have theirs.
_LONGEST_RENEWAL = 10.0
_HOUR = 3600.0
_SCAN_SLICE = 2000
_BINDINGS_PER_CHECK = 2
_TICKS_PER_CHECK = 3


class Upkeep:
    """Renews what one connection holds, and tidies the queues it consumes, through a store of its own."""

    def __init__(
        self,
        broker: Broker,
        every_held: list[HeldClaims],
        declarations: Declarations,
        dispatcher: Dispatcher,
        wake: Callable[[], None],
        errors: ErrorLog,
    ) -> None:
        self._every_held = every_held
        self._declarations = declarations
        self._dispatcher = dispatcher
        self._wake = wake
        self._errors = errors
        self.store = store = broker.open_store()
        self._renewal = min(broker.options.visibility_timeout / 3 or _LONGEST_RENEWAL, _LONGEST_RENEWAL)
        self.tick_seconds = min(TICK_SECONDS, self._renewal)
        self._renew_at = self._sweep_at = 0.0
        self._clock_offset = time.time() - time.monotonic()
        self._ticks = itertools.count()
        self._unchecked: list[Binding] = []
        records, user = store.records, declarations.transient.user
        self._transient = None if records is None else TransientQueues(store, records, user)
        self._scans = [
            _SlicedScan(lambda: revokes.sweep(broker, store), _HOUR),
            _SlicedScan(self._expire_failed, min(broker.options.keep_failed / 2 or _HOUR, _HOUR)),
        ]

    def tick(self) -> None:
        self._notice_clock_step()
        renewals = (self._renew_claims, self._restore_bindings, self._renew_transient)
        for duty in (*renewals, self._tend_queues, self._sweep, self._scan):
            try:
                duty()
            except StoreError as error:
                self._errors.log(error)
            except Exception:
                logger.exception("The lease thread met an error, and carries on")

    def _notice_clock_step(self) -> None:
        """After a step, or a machine's sleep, all leases seem over. They are renewed before any is judged."""
        before, self._clock_offset = self._clock_offset, time.time() - time.monotonic()
        if abs(self._clock_offset - before) > TICK_SECONDS:
            self._renew_at = 0.0
            for hold in list(self._declarations.holds.values()):
                hold.renew_at = 0.0

    def _renew_claims(self) -> None:
        every_held = list(self._every_held)
        for held in every_held:
            held.retry_refused(self.store)
        started = time.monotonic()
        if started < self._renew_at:
            return
        for held in every_held:
            claims = list(held.claims - held.lost)
            for claim in self.store.renew(claims) if claims else ():
                if claim in list(held.delivered.values()):
                    held.lost.add(claim)
                    text = "The lease on a message in %r was lost, so it may run twice (%s)"
                    logger.warning(text, claim.queue, fingerprint(claim.body))
        self._renew_at = started + self._renewal - TICK_SECONDS

    def _restore_bindings(self) -> None:
        """A few of a worker's bindings are checked in turn. If one has gone, the store may have lost all."""
        declarations, records = self._declarations, self.store.records
        if records is None or not self._dispatcher.outlasts_errors or next(self._ticks) % _TICKS_PER_CHECK:
            return
        bindings, consumed = Bindings(records), {each.queue for each in self._dispatcher.subscriptions}
        wanted = [each for each in list(declarations.own_bindings) if each.queue in consumed]
        unchecked = self._unchecked or wanted
        checked, self._unchecked = unchecked[:_BINDINGS_PER_CHECK], unchecked[_BINDINGS_PER_CHECK:]
        if all(bindings.has(each) for each in checked if each in wanted):
            return
        for hold in list(declarations.holds.values()):
            hold.renew_at = 0.0
        for each in wanted:
            if not each.transient:
                self.store.declare(each.queue)
                bindings.add(each)

    def _renew_transient(self) -> None:
        """This also restores the queues that a restarted store, or a sweep during a long stall, has lost."""
        declarations, records = self._declarations, self.store.records
        if records is None or self._transient is None:
            return
        for queue, hold in list(declarations.holds.items()):
            if time.monotonic() >= hold.renew_at:
                self._transient.hold(queue, hold.lifetime)
                for binding in list(declarations.own_bindings):
                    if binding.queue == queue:
                        Bindings(records).add(binding)
                hold.renew_at = time.monotonic() + hold.lifetime.lease / 3
                if queue not in declarations.holds:  # Its consumer left meanwhile.
                    self._transient.leave(queue, hold.lifetime)

    def _tend_queues(self) -> None:
        if not (queues := self._acked_queues()):
            return
        if (paused := self.store.paused(queues)) != self._dispatcher.paused:
            self._dispatcher.paused = paused
            self._wake()
        self.store.maintain(queues)

    def _sweep(self) -> None:
        started = time.monotonic()
        if self._transient and self._dispatcher.subscriptions and started >= self._sweep_at:
            self._transient.sweep()
            self._sweep_at = started + max(SWEEP_SECONDS, 200 * (time.monotonic() - started))

    def _scan(self) -> None:
        """Only workers scan, as a scan may read every message of a queue."""
        if self._dispatcher.outlasts_errors and self._acked_queues():
            for scan in self._scans:
                scan.advance()

    def _expire_failed(self) -> Iterator[None]:
        return itertools.chain.from_iterable(map(self.store.expire_failed, self._acked_queues()))

    def _acked_queues(self) -> list[str]:
        return list({each.store_queue for each in self._dispatcher.subscriptions if not each.no_ack})


class _SlicedScan:
    """A long job that runs a slice at each tick, so that it never delays a renewal, and then rests."""

    def __init__(self, start: Callable[[], Iterator[None]], rest_seconds: float) -> None:
        self._start = start
        self._rest_seconds = rest_seconds
        self._steps: Iterator[None] | None = None
        self._start_at = -math.inf

    def advance(self) -> None:
        started = time.monotonic()
        if self._steps is None:
            if started < self._start_at:
                return
            self._steps = self._start()
        for count, _ in enumerate(self._steps, 1):
            if count == _SCAN_SLICE or time.monotonic() > started + TICK_SECONDS / 4:
                return
        self._steps, self._start_at = None, started + self._rest_seconds
