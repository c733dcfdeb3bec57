"""Lets a delivery through its task's limits, or makes it wait in the store."""

import contextlib
import functools
import math
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery.utils.time import maybe_iso8601, maybe_make_aware
from celery.worker import state

from celery_hermes.handler_task import runner_of
from celery_hermes.limits import keys, turns, unique
from celery_hermes.limits.declared import DeclaredLimits, named_limits
from celery_hermes.limits.rules import Concurrency
from celery_hermes.limits.running import LimitedRun
from celery_hermes.limits.slots import Holder, SlotKey, SlotTable
from celery_hermes.limits.sweeper import PLACES, TICK_SECONDS, Sweeper
from celery_hermes.limits.task import LimitedTask
from celery_hermes.limits.turns import Pace
from celery_hermes.worker.decisions import EndKind
from celery_hermes.worker.endings import Endings
from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import SerializeError, StoreError
from kombu_hermes.options import lane_of
from kombu_hermes.stores.base import Lines
from kombu_hermes.stores.values import Copy, Item
from kombu_hermes.transport.codec import shapes
from kombu_hermes.transport.consumer.delivery import Delivery
from kombu_hermes.transport.consumer.lease_thread import LeaseThread
from kombu_hermes.transport.consumer.outage import Outage
from kombu_hermes.transport.consumer.settlements import Block, Replace
from kombu_hermes.transport.routing import revokes

_RETRY_SECONDS = 1.0
_LONGEST_SHOWN = 200
#: A message whose time is further ahead than this was released early, or has a wrong clock behind it.
_CLOCK_SKEW_SECONDS = 60.0


@dataclass
class _Usage:
    """What one delivery holds, or is asking for."""

    table: SlotTable
    slot_keys: list[SlotKey]
    mark: str
    run: LimitedRun
    order: float = 0.0


class Limiter:
    """One worker's side of the limits."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._errors = ErrorLog()
        self._outage = Outage()
        self._usages: weakref.WeakKeyDictionary[Delivery, _Usage] = weakref.WeakKeyDictionary()
        self._sweeping: tuple[Sweeper, LeaseThread] | None = None
        self.declared = DeclaredLimits(consumer.app)

    def start(self) -> None:
        """Call this for each new connection, before its first message."""
        self.close()
        connected = self._consumer.connection.transport.broker
        if connected.store.lines is not None:
            self._outage = self._consumer.connection.connection.consumers.outage
            broker = Broker(connected.url, connected.given_options)
            sweeper = Sweeper(broker, _lines_of(broker), lambda: self.declared, self._consumed)
            self._sweeping = sweeper, LeaseThread(sweeper.tick, TICK_SECONDS, broker.close)

    def close(self) -> None:
        sweeping, self._sweeping = self._sweeping, None
        if sweeping:
            sweeping[1].stop()

    def admits(self, delivery: Delivery, endings: Endings) -> bool:
        """If not, the delivery has been ended. Raises SerializeError if a key cannot be computed."""
        if (task := self._task_of(delivery)) is None:
            return True
        usage = self._plan(task, delivery)
        try:
            if self._passes(delivery, usage, endings):
                self._usages[delivery] = usage
                return True
        except StoreError as error:
            self._errors.log(error)
            endings.put_aside(delivery, _delayed(delivery, time.time() + _RETRY_SECONDS))
        return False

    def run_of(self, delivery: Delivery) -> LimitedRun | None:
        usage = self._usages.get(delivery) if self.declared.tasks else None
        return usage.run if usage else None

    def release(self, delivery: Delivery, kind: EndKind) -> None:
        """Call this once the delivery is settled. What fails here, the sweeper does later."""
        if not self.declared.tasks:
            return
        usage, key, started = self._usages.pop(delivery, None), None, time.monotonic()
        if self._outage.is_on:  # Otherwise each ending would cost a timeout.
            return
        try:
            if usage:
                key = usage.run.unique_key
                for slot_key in usage.slot_keys:
                    usage.table.leave(slot_key, usage.mark, usage.order)
            elif kind is EndKind.FAILED and (task := self._task_of(delivery)):  # It was never admitted.
                key = _unique_key(task, delivery, functools.partial(_arguments, task, delivery))
            if key and kind is not EndKind.RETRIED:
                unique.free(delivery.channel.broker.records, key, _id_of(delivery))
        except StoreError:
            self._outage.note_failure(started)

    def _task_of(self, delivery: Delivery) -> Any:
        return self.declared.tasks.get(str(delivery.headers.get("task") or delivery.envelope.message.type))

    def _plan(self, task: Any, delivery: Delivery) -> _Usage:
        broker, arguments = delivery.channel.broker, functools.cache(lambda: _arguments(task, delivery))
        slot_keys, paces = [], []
        for name, limit in named_limits(task):
            key = keys.key_of(limit, arguments)
            if isinstance(limit, Concurrency):
                slot_keys.append(SlotKey(keys.digest(name, key), name, key, *self.declared.concurrency[name]))
            else:
                paces.append(Pace(keys.digest(name, key), limit.interval))
        paces.sort(key=lambda each: -each.interval)
        unique_key, limit = _unique_key(task, delivery, arguments), task.unique_limit()
        run = LimitedRun(_id_of(delivery), tuple(paces), unique_key, bool(limit and limit.until == "start"))
        lines = _lines_of(broker)
        return _Usage(
            SlotTable(broker.records, lines), sorted(set(slot_keys)), lines.mark(delivery.claim), run
        )

    def _passes(self, delivery: Delivery, usage: _Usage, endings: Endings) -> bool:
        broker, message, run = delivery.channel.broker, delivery.envelope.message, usage.run
        records, now = broker.records, time.time()
        ready_at, expires = max(message.created, message.execute_at or 0, 0), self._expiry_of(delivery)
        # Laravel's jobs tell their time in whole seconds, or not at all.
        is_coarse = delivery.envelope.policy is not None or message.created % 1 == 0
        needs_place = bool(usage.slot_keys) and (is_coarse or ready_at > now + _CLOCK_SKEW_SECONDS)
        place = records.get(PLACES, message.id) if usage.slot_keys else None
        usage.order = float(place) if place else now if needs_place else ready_at
        # A limit can make a message wait for longer than workers remember a revoke.
        delivery.revoked = delivery.revoked or revokes.is_recorded(records, message)
        if delivery.revoked or run.id in state.revoked or expires < now:
            return True  # Celery discards it, so it needs no slot and no turn.
        holder = Holder(delivery.queue, usage.mark, run.id[:_LONGEST_SHOWN], message.type, now)
        take = functools.partial(usage.table.take, checks_holders=delivery.claim.redelivered)
        full = next(
            (slot_key for slot_key in usage.slot_keys if not take(slot_key, holder, usage.order)), None
        )

        def backlog() -> int:
            return broker.store.counts(delivery.queue).delayed

        if full:
            settlement: Block | Replace = Block(full.line, usage.order)
        elif (turn := turns.wait_until(records, run.paces, run.id, expires, backlog)) is not None:
            settlement = _delayed(delivery, turn)
        else:
            if place:
                records.delete(PLACES, message.id)
            return True
        if needs_place and not place:
            records.set(PLACES, message.id, repr(usage.order))
        endings.put_aside(delivery, settlement)
        for slot_key in usage.slot_keys:
            usage.table.leave(slot_key, usage.mark, usage.order, delivery.queue if slot_key is full else None)
        return False

    def _expiry_of(self, delivery: Delivery) -> float:
        """As Celery reads it."""
        text = (delivery.headers if "task" in delivery.headers else delivery.decode()).get("expires")
        if not text:
            return math.inf
        return float(maybe_make_aware(maybe_iso8601(text), self._consumer.app.timezone).timestamp())

    def _consumed(self) -> list[str]:
        return list(self._consumer.app.amqp.queues.consume_from)


def _lines_of(broker: Broker) -> Lines:
    if broker.store.lines is None:
        raise SerializeError(f"The task has limits, which {broker.scheme}:// cannot keep")
    return broker.store.lines


def _id_of(delivery: Delivery) -> str:
    return str(delivery.headers.get("id") or delivery.envelope.message.id)


def _unique_key(task: LimitedTask, delivery: Delivery, arguments: Callable[[], keys.Arguments]) -> str | None:
    if isinstance(key := delivery.headers.get(unique.HEADER), str):
        return key
    if limit := task.unique_limit():
        with contextlib.suppress(SerializeError):  # Then no sender can have written a key for it.
            return task.unique_key(limit, arguments)
    return None


def _arguments(task: LimitedTask, delivery: Delivery) -> keys.Arguments:
    envelope = delivery.envelope
    if "task" not in delivery.headers:  # Celery's protocol 1.
        body = delivery.decode()
        return task.arguments_of(body["args"], body["kwargs"])
    if runner_of(task) and shapes.shape_of(envelope) != shapes.OPAQUE_CALL:
        return task.arguments_in(envelope.message.payload)
    return task.arguments_of(*delivery.decode()[:2])


def _delayed(delivery: Delivery, until: float) -> Replace:
    message = delivery.envelope.message
    is_shared = delivery.channel.broker.options.priority_of(delivery.queue) is not None
    lane = 0 if is_shared else lane_of(delivery.properties["priority"])
    item = Item(delivery.raw, message.created, until, lane, message.type, portable=False)
    return Replace((Copy(item, crashes=delivery.claim.crashes),))
