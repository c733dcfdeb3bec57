"""Lets a delivery through its task's limits, or makes it wait in the store."""

import contextlib
import functools
import time
import weakref
from dataclasses import dataclass
from typing import Any

from celery_hermes.limits import keys, turns, unique
from celery_hermes.limits.declared import DeclaredLimits, named_limits
from celery_hermes.limits.rules import Concurrency
from celery_hermes.limits.running import LimitedRun
from celery_hermes.limits.slots import Gate, Holder, SlotTable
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
from kombu_hermes.transport.consumer.settlements import Block, Replace

_RETRY_SECONDS = 1.0
_LONGEST_SHOWN = 200


@dataclass
class _Holding:
    """What one delivery holds, or is asking for."""

    table: SlotTable
    gates: list[Gate]
    mark: str
    run: LimitedRun
    order: float = 0.0


class Limiter:
    """One worker's side of the limits."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._errors = ErrorLog()
        self._holdings: weakref.WeakKeyDictionary[Delivery, _Holding] = weakref.WeakKeyDictionary()
        self._sweeping: tuple[Sweeper, LeaseThread] | None = None
        self.declared = DeclaredLimits(consumer.app)

    def start(self) -> None:
        """Call this for each new connection, before its first message."""
        self.close()
        connected = self._consumer.connection.transport.broker
        if connected.store.lines is not None:
            broker = Broker(connected.url, connected.given_options)
            sweeper = Sweeper(broker, _lines_of(broker), lambda: self.declared, self._consumed)
            self._sweeping = sweeper, LeaseThread(sweeper.tick, TICK_SECONDS, broker.close)

    def close(self) -> None:
        sweeping, self._sweeping = self._sweeping, None
        if sweeping:
            sweeping[1].stop()

    def admits(self, delivery: Delivery, endings: Endings) -> bool:
        """If not, the delivery has been ended. Raises SerializeError if a key cannot be computed."""
        task = self.declared.tasks.get(delivery.headers.get("task") or delivery.envelope.message.type)
        if task is None:
            return True
        holding = self._plan(task, delivery)
        try:
            if self._passes(delivery, holding, endings):
                self._holdings[delivery] = holding
                return True
        except StoreError as error:
            self._errors.log(error)
            endings.put_aside(delivery, _delayed(delivery, time.time() + _RETRY_SECONDS))
        return False

    def run_of(self, delivery: Delivery) -> LimitedRun | None:
        holding = self._holdings.get(delivery) if self.declared.tasks else None
        return holding.run if holding else None

    def release(self, delivery: Delivery, kind: EndKind) -> None:
        """Call this once the delivery is settled. What fails here, the sweeper does later."""
        if self.declared.tasks and (holding := self._holdings.pop(delivery, None)):
            with contextlib.suppress(StoreError):
                for gate in holding.gates:
                    holding.table.leave(gate, holding.mark, holding.order)
                if holding.run.unique_key and kind is not EndKind.RETRIED:
                    unique.free(delivery.channel.broker.records, holding.run.unique_key, holding.run.id)

    def _plan(self, task: Any, delivery: Delivery) -> _Holding:
        broker, arguments = delivery.channel.broker, functools.cache(lambda: _arguments(task, delivery))
        gates, paces = [], []
        for name, limit in named_limits(task):
            key = keys.key_of(limit, arguments)
            if isinstance(limit, Concurrency):
                gates.append(Gate(keys.digest(name, key), name, key, *self.declared.concurrency[name]))
            else:
                paces.append(Pace(keys.digest(name, key), limit.interval))
        unique_key, limit = delivery.headers.get(unique.HEADER), task.unique_limit()
        if not isinstance(unique_key, str):
            unique_key = None
            with contextlib.suppress(SerializeError):  # Then no sender can have written a key for it.
                unique_key = task.unique_key(limit, arguments) if limit else None
        id = delivery.headers.get("id") or delivery.envelope.message.id
        run = LimitedRun(id, tuple(paces), unique_key, bool(limit and limit.until == "start"))
        lines = _lines_of(broker)
        return _Holding(SlotTable(broker.records, lines), sorted(set(gates)), lines.mark(delivery.claim), run)

    def _passes(self, delivery: Delivery, holding: _Holding, endings: Endings) -> bool:
        broker, message, run = delivery.channel.broker, delivery.envelope.message, holding.run
        records, now = broker.records, time.time()
        # Laravel's jobs tell their time in whole seconds, or not at all.
        needs_place = bool(holding.gates) and (
            delivery.envelope.policy is not None or message.created % 1 == 0
        )
        place = records.get(PLACES, message.id) if needs_place else None
        ready_at = max(message.created, message.execute_at or 0, 0)
        holding.order = float(place) if place else now if needs_place else ready_at
        holder = Holder(delivery.queue, holding.mark, run.id[:_LONGEST_SHOWN], message.type, now)
        take = functools.partial(holding.table.take, checks_holders=delivery.claim.redelivered)
        full = next((gate for gate in holding.gates if not take(gate, holder, holding.order)), None)

        def backlog() -> int:
            return broker.store.counts(delivery.queue).delayed

        waits = (turns.wait_until(records, pace, run.id, backlog) for pace in run.paces)
        if full:
            settlement: Block | Replace = Block(full.line, holding.order)
        elif (turn := next(filter(None, waits), None)) is not None:
            settlement = _delayed(delivery, turn)
        else:
            for pace in run.paces:
                turns.forget_ticket(records, pace, run.id)
            if place:
                records.delete(PLACES, message.id)
            return True
        if needs_place and not place:
            records.set(PLACES, message.id, repr(holding.order))
        endings.put_aside(delivery, settlement)
        for gate in holding.gates:
            holding.table.leave(gate, holding.mark, holding.order, delivery.queue if gate is full else None)
        return False

    def _consumed(self) -> list[str]:
        return list(self._consumer.app.amqp.queues.consume_from)


def _lines_of(broker: Broker) -> Lines:
    if broker.store.lines is None:
        raise SerializeError(f"The task has limits, which {broker.scheme}:// cannot keep")
    return broker.store.lines


def _arguments(task: LimitedTask, delivery: Delivery) -> keys.Arguments:
    envelope = delivery.envelope
    if "task" not in delivery.headers:  # Celery's protocol 1.
        body = delivery.decode()
        return task.arguments_of(body["args"], body["kwargs"])
    if hasattr(task, "handler_runner") and shapes.shape_of(envelope) != shapes.OPAQUE_CALL:
        return task.arguments_in(envelope.message.payload)
    return task.arguments_of(*delivery.decode()[:2])


def _delayed(delivery: Delivery, until: float) -> Replace:
    message = delivery.envelope.message
    is_shared = delivery.channel.broker.options.priority_of(delivery.queue) is not None
    lane = 0 if is_shared else lane_of(delivery.properties["priority"])
    item = Item(delivery.raw, message.created, until, lane, message.type, portable=False)
    return Replace((Copy(item, crashes=delivery.claim.crashes),))
