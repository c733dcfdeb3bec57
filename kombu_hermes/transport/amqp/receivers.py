"""The consumers of one channel, and the messages that reach them again without passing RabbitMQ."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import amqp

from kombu_hermes.stores.amqp.inbox import Inbox
from kombu_hermes.stores.amqp.store import AmqpStore
from kombu_hermes.stores.values import Claim
from kombu_hermes.transport.amqp import settler
from kombu_hermes.transport.amqp.settler import Move, Settler
from kombu_hermes.transport.consumer.settlements import RELEASE, Forward, Release, Replace, Settlement

Receive = Callable[[amqp.Message], None]


class Receiver(NamedTuple):
    """A consumer that acks."""

    tag: str
    #: RabbitMQ's name for it, which after a pause is that of the consumer before the pause.
    broker_tag: str
    receive: Receive


class Receivers:
    """A message is handed over here if it came during a pause, or if its full queue cannot take it back."""

    def __init__(self, store: AmqpStore, inbox: Inbox, moves: Settler) -> None:
        self._store = store
        self._inbox = inbox
        self._settler = moves
        self._by_queue: dict[str, Receiver] = {}
        self._paused_tags: dict[str, str] = {}

    def add(self, queue: str, receiver: Receiver) -> None:
        self._by_queue[queue] = receiver

    def remove(self, tag: str) -> tuple[str | None, str]:
        """Returns the consumer's queue, if it is one that acks, and RabbitMQ's name for the consumer."""
        for queue, receiver in self._by_queue.items():
            if tag in (receiver.tag, receiver.broker_tag):
                del self._by_queue[queue]
                return queue, receiver.broker_tag
        return None, tag

    def take_paused(self, queue: str) -> str | None:
        """RabbitMQ's name for the queue's paused consumer, if it has one."""
        return self._paused_tags.pop(queue, None)

    def pause(self, queue: str, broker_tag: str) -> Receive:
        """Returns the callback for a paused consumer that RabbitMQ must go on seeing."""

        def park(message: amqp.Message) -> None:
            claim = self._inbox.receive(queue, queue, message)
            deliver = partial(self._deliver, claim, message, message.delivery_info["redelivered"])
            self._settler.settle(Move(claim, RELEASE, settler.PARKED_SECONDS, deliver, is_parked=True))

        self._paused_tags[queue] = broker_tag
        return park

    def settle(self, claim: Claim, settlement: Settlement) -> None:
        hold = settler.BRIEF_HOLD_SECONDS if isinstance(settlement, Forward) else settler.LONG_HOLD_SECONDS
        self._settler.settle(Move(claim, settlement, hold, partial(self._deliver_copy, claim, settlement)))

    def _deliver_copy(self, claim: Claim, settlement: Settlement) -> bool:
        if isinstance(settlement, Release):
            return self._deliver(claim, self._store.returned_copy(claim, crashed=settlement.crashed))
        if isinstance(settlement, Replace):
            last, *others = reversed(settlement.copies[claim.handle.copies_stored :])
            if not (others or last.failure):
                return self._deliver(claim, amqp.Message(last.item.body, priority=last.item.lane))
        return False

    def _deliver(self, claim: Claim, message: amqp.Message, is_abandoned: bool = False) -> bool:
        """The message takes over the claim's tag, so RabbitMQ keeps the original until it is settled."""
        if claim.queue not in self._by_queue:
            return False
        tag, _, receive = self._by_queue[claim.queue]
        info = claim.handle.message.delivery_info
        message.delivery_info = info | {"consumer_tag": tag, "redelivered": is_abandoned}
        self._inbox.forget(claim.handle)
        receive(message)
        return True
