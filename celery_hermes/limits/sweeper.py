"""What a worker does in the background so that no limit ever needs clearing by hand."""

import logging
import time
from collections.abc import Callable, Collection

from celery_hermes.limits import slots, turns, unique
from celery_hermes.limits.declared import DeclaredLimits
from celery_hermes.limits.slots import SlotKey, SlotTable
from celery_hermes.shadow import SHADOW_QUEUE
from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError
from kombu_hermes.stores import removals
from kombu_hermes.stores.base import Lines

logger = logging.getLogger("celery_hermes")

TICK_SECONDS = 0.5
#: From a message's id to its order, for the formats whose own times are too coarse to queue by.
PLACES = "places"
_SLOW_SECONDS = 10.0
#: A duty rests for this many times as long as it took.
_REST = 50


class Sweeper:
    """Frees dead holders' slots, empties the lines of limits that have gone, and deletes spent records."""

    def __init__(
        self,
        broker: Broker,
        lines: Lines,
        declared: Callable[[], DeclaredLimits],
        queues: Callable[[], Collection[str]],
    ) -> None:
        """``broker`` is the sweeper's own, and ``queues`` gives those that the worker consumes."""
        self._broker = broker
        self._records = broker.records
        self._lines = lines
        self._table = SlotTable(broker.records, lines)
        self._declared = declared
        self._queues = queues
        self._errors = ErrorLog()
        self._due_at: dict[Callable[[], None], float] = {}

    def tick(self) -> float:
        """Returns the seconds until the next tick."""
        # An app with no limits looks rarely, and only for what the limits of an earlier deploy have left.
        quick = TICK_SECONDS if self._declared().tasks else _SLOW_SECONDS
        duties = {self._tidy_slots: quick, self._tidy_rates: 4 * quick, self._tidy_the_rest: _SLOW_SECONDS}
        for duty, seconds in duties.items():
            if (started := time.monotonic()) >= self._due_at.get(duty, 0):
                try:
                    duty()
                except StoreError as error:
                    self._errors.log(error)
                except Exception:
                    logger.exception("Tidying the limits met an error, and carries on")
                self._due_at[duty] = started + max(seconds, _REST * (time.monotonic() - started))
        return quick

    def _tidy_slots(self) -> None:
        consumed, declared = self._queues(), self._declared().concurrency
        holders_queues: set[str] = set()
        for line, found in self._table.all():
            limit, rule = declared.get(found.name, (found.limit, ""))
            slot_key = SlotKey(line, found.name, found.key, limit, rule)
            for queue, earlier_rule in found.queues.items():
                # Copies that a shadow has left would stand in line before the real handler's messages.
                if (queue in consumed or queue == SHADOW_QUEUE) and earlier_rule != rule:
                    self._empty(queue, line)
                    if rule:
                        self._table.adopt(slot_key, queue)
            self._table.tidy(slot_key)
            if any(queue in consumed for queue in found.queues):
                holders_queues.update(each.queue for each in found.holders)
        # A dead holder's queue may have no worker left to return its claim.
        if others := sorted(holders_queues.difference(consumed)):
            self._broker.store.maintain(others)

    def _tidy_rates(self) -> None:
        turns.sweep_keys(self._records)

    def _tidy_the_rest(self) -> None:
        records = self._records
        for queue in self._queues():
            for line in self._lines.names(queue):
                if queue not in slots.Slots.parse(records.get(slots.TABLE, line)).queues:
                    self._empty(queue, line)  # Its record was lost, as in a power cut.
        if not removals.is_watched(records) and not self._declared().tasks:
            return
        unique.sweep(self._broker)
        turns.sweep_tickets(records)
        if not records.all(slots.TABLE):
            for id in records.all(PLACES):
                records.delete(PLACES, id)
        if not any(map(records.all, (unique.TABLE, turns.TABLE, turns.TICKETS))):
            removals.note(records)

    def _empty(self, queue: str, line: str) -> None:
        """Each message is judged again. The count bounds this, since other workers may block them anew."""
        for _ in range(self._lines.length(queue, line)):
            self._lines.unblock(queue, line)
