"""Concurrency: who holds each key's slots, and who is next.

A key's record lists its holders, and every change to it is a compare-and-swap, so the limit is never passed.
A holder is a claim, and is dropped once the store no longer has that claim. Whoever frees a slot, or joins a
line, then wakes the line, so no wake-up is lost between the two.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from kombu_hermes.stores.base import Lines, Records

T = TypeVar("T")

TABLE = "slots"
#: How long a slot is kept for a message that was woken for it. It may have been cancelled meanwhile.
_KEPT_SECONDS = 2.0
#: Stores keep an order to the microsecond.
_SAME_ORDER = 2e-6
_LONGEST_SHOWN = 200


class Holder(NamedTuple):
    """A claim that holds a slot."""

    queue: str
    mark: str
    id: str
    type: str
    since: float


class Kept(NamedTuple):
    """A slot that is kept for a woken message."""

    order: float
    until: float
    queue: str = ""


class SlotKey(NamedTuple):
    """One key of one Concurrency, as this worker's app declares it."""

    line: str
    name: str
    key: str
    limit: int
    #: Stands for the tasks and the key formats that use this name, so that a deploy which changes them shows.
    rule: str


@dataclass
class Slots:
    """One key's record."""

    name: str = ""
    key: str = ""
    limit: int = 0
    holders: list[Holder] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    #: The queues that may have a line for this key, each with the rule under which messages joined it.
    queues: dict[str, str] = field(default_factory=dict)
    #: The queues whose woken message did not come, each with the time at which one was last woken there.
    #: They may be paused or have no worker, so the other queues do not wait for them.
    absent: dict[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str | None) -> "Slots":
        if text is None:
            return cls()
        fields = json.loads(text)
        return cls(
            fields["name"],
            fields["key"],
            fields["limit"],
            [Holder(*each) for each in fields["holders"]],
            [Kept(*each) for each in fields["kept"]],
            fields["queues"],
            fields.get("absent", {}),
        )

    def to_text(self) -> str | None:
        """None once there is nothing to remember."""
        return json.dumps({"v": 1, **vars(self)}) if self.holders or self.kept or self.queues else None

    @property
    def free(self) -> int:
        return self.limit - len(self.holders) - len(self.kept)

    def end_kept(self, now: float) -> None:
        """Free the slots whose messages have not come in time."""
        lapsed = [each for each in self.kept if not now < each.until <= now + 2 * _KEPT_SECONDS]
        self.kept = [each for each in self.kept if each not in lapsed]
        for each in lapsed:
            if each.queue in self.queues and len(self.queues) > 1:
                self.absent[each.queue] = each.until - _KEPT_SECONDS


class SlotTable:
    """The slots of every key in one store."""

    def __init__(self, records: Records, lines: Lines) -> None:
        self._records = records
        self._lines = lines

    def all(self) -> Iterator[tuple[str, Slots]]:
        return ((line, Slots.parse(text)) for line, text in self._records.all(TABLE).items())

    def live_holders(self, slots: Slots) -> list[Holder]:
        return [each for each in slots.holders if self._lines.is_held(each.queue, each.mark)]

    def take(self, slot_key: SlotKey, holder: Holder, order: float, *, checks_holders: bool) -> bool:
        """If False, the caller must block the message and then call ``leave``."""

        def change(slots: Slots) -> bool:
            if any(each.mark == holder.mark for each in slots.holders):
                return True
            slots.absent.pop(holder.queue, None)
            if checks_holders:
                slots.holders = self.live_holders(slots)
            kept_for_it = [each for each in slots.kept if order <= each.order + _SAME_ORDER][:1]
            slots.kept = [each for each in slots.kept if not any(each is own for own in kept_for_it)]
            if slots.free > 0 and (
                kept_for_it or order <= self._first(slot_key, slots, order)[0] + _SAME_ORDER
            ):
                slots.holders.append(holder)
                return True
            slots.queues[holder.queue] = slot_key.rule
            return False

        is_taken, slots = self._change(slot_key, change)
        if is_taken and slots.free > 0 and slots.queues:
            self.wake(slot_key)
        return is_taken

    def leave(self, slot_key: SlotKey, mark: str, order: float, waits_in: str | None = None) -> None:
        """Give up a slot that the claim holds or that is kept for it, and wake whoever is next."""

        def change(slots: Slots) -> None:
            if not any(each.mark == mark for each in slots.holders):
                slots.kept = [
                    each for each in slots.kept if abs(each.order - order) > _SAME_ORDER or waits_in
                ]
            slots.holders = [each for each in slots.holders if each.mark != mark]
            if waits_in:
                slots.queues[waits_in] = slot_key.rule

        self.wake(slot_key, change)

    def tidy(self, slot_key: SlotKey) -> None:
        """Drop the holders whose claims have gone, and wake whoever is next.

        Now and then it wakes a message of an absent queue too, with no slot kept: the last one may only have
        been cancelled.
        """
        tried: list[str] = []

        def change(slots: Slots) -> None:
            slots.holders = self.live_holders(slots)
            now = self._records.now() if slots.absent else 0.0
            tried[:] = [queue for queue, at in slots.absent.items() if abs(now - at) >= _KEPT_SECONDS]
            for queue in tried:
                slots.absent[queue] = now
                if self._lines.first(queue, slot_key.line) is None:
                    del slots.absent[queue]

        self.wake(slot_key, change)
        for queue in tried:
            self._lines.unblock(queue, slot_key.line)

    def wake(self, slot_key: SlotKey, first_change: Callable[[Slots], None] | None = None) -> None:
        """Keep each free slot for the first message that waits, and make that message ready."""

        def change(slots: Slots) -> str | None:
            if first_change:
                first_change(slots)
            if slots.free <= 0:
                return None
            order, queue = self._first(slot_key, slots, 0.0)
            if queue is None:
                if not (slots.holders or slots.kept or slots.absent):
                    slots.queues = {}
            elif any(abs(each.order - order) <= _SAME_ORDER for each in slots.kept):
                return None  # Another worker is waking this message, and will look again afterwards.
            else:
                slots.kept.append(Kept(order, self._records.now() + _KEPT_SECONDS, queue))
            return queue

        while True:
            queue, slots = self._change(slot_key, change)
            if queue is not None:
                self._lines.unblock(queue, slot_key.line)
            if queue is None or (slots.free <= 0 and slot_key.limit == 1):
                return
            first_change = None

    def adopt(self, slot_key: SlotKey, queue: str) -> None:
        """Note that the queue's line is now kept under this worker's rule."""
        self._change(slot_key, lambda slots: slots.queues.update({queue: slot_key.rule}))

    def _first(self, slot_key: SlotKey, slots: Slots, default: float) -> tuple[float, str | None]:
        present = (queue for queue in slots.queues if queue not in slots.absent)
        heads = ((self._lines.first(queue, slot_key.line), queue) for queue in present)
        return min(((order, queue) for order, queue in heads if order is not None), default=(default, None))

    def _change(self, slot_key: SlotKey, change: Callable[[Slots], T]) -> tuple[T, Slots]:
        while True:
            old = self._records.get(TABLE, slot_key.line)
            slots = dataclasses.replace(
                Slots.parse(old), name=slot_key.name, key=slot_key.key[:_LONGEST_SHOWN], limit=slot_key.limit
            )
            if slots.kept:
                slots.end_kept(self._records.now())
            result, new = change(slots), slots.to_text()
            if new == old or self._records.swap(TABLE, slot_key.line, old, new):
                return result, slots
