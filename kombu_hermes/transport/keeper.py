"""The thread that keeps a consumer's leases alive while its own thread is busy with a task.

It is a native thread with a store of its own, since timers and greenlets stand still during a solo task.
"""

import itertools
import logging
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kombu_hermes import native
from kombu_hermes.broker import PAUSED, Broker
from kombu_hermes.errors import StoreError, fingerprint
from kombu_hermes.transport import revokes
from kombu_hermes.transport.bindings import Bindings
from kombu_hermes.transport.topology import SWEEP_SECONDS
from kombu_hermes.transport.transient import TransientQueues

if TYPE_CHECKING:
    from kombu_hermes.transport.session import Session

logger = logging.getLogger("kombu_hermes")

TICK_SECONDS = 1.0
#: Also the rate with no timeout of ours, since PHP's workers have theirs.
_LONGEST_RENEWAL = 10.0
_REVOKE_SWEEP_SECONDS = 3600.0
_REVOKE_SLICE = 2000
_STOP_SECONDS = 5.0


class Keeper:
    def __init__(self, session: "Session", broker: Broker) -> None:
        self._session = weakref.ref(session)  # A connection that is dropped unclosed ends its thread.
        self._broker = broker
        self._store = broker.open_store()
        self._renewal = min(broker.options.visibility_timeout / 3 or _LONGEST_RENEWAL, _LONGEST_RENEWAL)
        self._renew_at = self._sweep_at = self._sweep_revokes_at = 0.0
        self._revoke_sweep: Iterator[None] = iter(())
        records, user = self._store.records, session.topology.transient.user
        self._transient = None if records is None else TransientQueues(self._store, records, user)
        self._running, self._finished = native.lock(), native.lock()
        self._running.acquire()
        self._finished.acquire()
        native.original("_thread", "start_new_thread")(self._run, ())

    def stop(self) -> None:
        self._running.release()
        self._finished.acquire(timeout=_STOP_SECONDS)

    def _run(self) -> None:
        pause = 0.05  # Most reply consumers are gone before the first tick.
        try:
            while not self._running.acquire(timeout=pause) and self._tick():
                pause = min(TICK_SECONDS, self._renewal)
        finally:
            self._store.close()
            self._finished.release()

    def _tick(self) -> bool:
        if (session := self._session()) is None:
            return False
        for duty in (self._renew_claims, self._renew_holds, self._tend_queues, self._sweep):
            try:
                duty(session)
            except StoreError as error:
                session.complaints.log(error)
            except Exception:
                logger.exception("The lease keeper met an error, and carries on")
        return True

    def _renew_claims(self, session: "Session") -> None:
        every = [channel.holdings for channel in list(session.channels)]
        for holdings in every:
            holdings.retry(self._store)
        started = time.monotonic()
        if started < self._renew_at:
            return
        for holdings in every:
            claims = list(holdings.claims - holdings.lost)
            for claim in self._store.renew(claims) if claims else ():
                if claim in list(holdings.delivered.values()):
                    holdings.lost.add(claim)
                    text = "The lease on a message in %r was lost, so it may run twice (%s)"
                    logger.warning(text, claim.queue, fingerprint(claim.body))
        self._renew_at = started + self._renewal - TICK_SECONDS

    def _renew_holds(self, session: "Session") -> None:
        """Also restores what a restarted store, or a sweep during a long stall, has forgotten."""
        topology, records = session.topology, self._store.records
        if records is None or self._transient is None:
            return
        for queue, hold in list(topology.holds.items()):
            if time.monotonic() >= hold.renew_at:
                self._transient.hold(queue, hold.terms)
                for binding in list(topology.own_bindings):
                    if binding.queue == queue:
                        Bindings(records).add(binding)
                hold.renew_at = time.monotonic() + hold.terms.lease / 3
                if queue not in topology.holds:  # Its consumer left meanwhile.
                    self._transient.leave(queue, hold.terms)

    def _tend_queues(self, session: "Session") -> None:
        queues = list({each.store_queue for each in session.dispatcher.subscriptions if not each.no_ack})
        if not queues:
            return
        if records := self._store.records:
            session.set_paused(frozenset(records.all(PAUSED)))
        self._store.maintain(queues)

    def _sweep(self, session: "Session") -> None:
        if self._transient is None or not session.dispatcher.subscriptions:
            return
        started = time.monotonic()
        if started >= self._sweep_at:
            self._transient.sweep()
            self._sweep_at = started + max(SWEEP_SECONDS, 200 * (time.monotonic() - started))
        if session.dispatcher.patient and started >= self._sweep_revokes_at:
            self._revoke_sweep = revokes.sweep(self._broker, self._store)
            self._sweep_revokes_at = started + _REVOKE_SWEEP_SECONDS
        for _ in itertools.islice(self._revoke_sweep, _REVOKE_SLICE):
            self._sweep_revokes_at = started + _REVOKE_SWEEP_SECONDS
