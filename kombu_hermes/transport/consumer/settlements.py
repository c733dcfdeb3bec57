"""The ways in which a claim can be settled, as values. Each is one operation of the store."""

from dataclasses import dataclass
from typing import Protocol

from kombu_hermes.stores.base import Store
from kombu_hermes.stores.values import Claim, Copy, Failure


class Settlement(Protocol):
    """What is to become of a claimed message."""

    def apply(self, store: Store, claim: Claim) -> None: ...


@dataclass(frozen=True)
class Ack:
    """Delete the message."""

    def apply(self, store: Store, claim: Claim) -> None:
        store.ack(claim)


@dataclass(frozen=True)
class Release:
    """Return the message to its queue. ``crashed`` counts the delivery towards ``max_deliveries``."""

    crashed: bool = False

    def apply(self, store: Store, claim: Claim) -> None:
        store.release(claim, crashed=self.crashed)


@dataclass(frozen=True)
class Fail:
    """Move the message to failed."""

    failure: Failure

    def apply(self, store: Store, claim: Claim) -> None:
        store.fail(claim, self.failure)


@dataclass(frozen=True)
class Forward:
    """Move the message to one of PHP's queues."""

    queue: str

    def apply(self, store: Store, claim: Claim) -> None:
        store.forward(claim, self.queue)


@dataclass(frozen=True)
class Replace:
    """Put these copies in the message's place, as for a retry."""

    copies: tuple[Copy, ...]

    def apply(self, store: Store, claim: Claim) -> None:
        store.replace(claim, self.copies)


@dataclass(frozen=True)
class Block:
    """Move the message to a line, where it waits for a slot."""

    line: str
    order: float

    def apply(self, store: Store, claim: Claim) -> None:
        if lines := store.lines:
            lines.block(claim, self.line, self.order)
        else:
            store.release(claim)


ACK = Ack()
RELEASE = Release()


def for_reject(requeue: bool) -> Settlement:
    """What kombu's ``reject`` means here: a message is never dropped."""
    return RELEASE if requeue else Fail(Failure("Rejected without requeue"))
