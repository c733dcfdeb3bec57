"""The messages that one channel has received and not yet settled.

A classic queue says that a message was delivered before, but not how often or why. So whatever we return
to a queue goes back as a copy that carries the count, and RabbitMQ's own flag is left to mean a crash.
"""

from dataclasses import dataclass

import amqp

from kombu_hermes.stores.values import Claim

CRASHES = "hermes-crashes"
RETURNED_BY = "hermes-returned-by"


@dataclass(slots=True)
class Receipt:
    """The handle of a claim."""

    inbox: "Inbox"
    tag: int
    source: str  # The broker's name for the queue.
    lane: int
    abandoned: bool  # RabbitMQ requeued it, so its headers are one crash behind.
    returned_by: object
    is_open: bool = True


class Inbox:
    def __init__(self, channel: amqp.Channel) -> None:
        self._channel = channel
        self._held: dict[int, Claim] = {}

    def receive(self, queue: str, source: str, message: amqp.Message, *, no_ack: bool = False) -> Claim:
        """``message`` must come from a channel that has ``auto_decode`` off."""
        headers = message.headers or {}
        counted = headers.get(CRASHES)
        abandoned = bool(message.delivery_info["redelivered"])
        lane = message.properties.get("priority") or 0
        claim = Claim(
            queue,
            message.body or b"",
            Receipt(self, message.delivery_tag, source, lane, abandoned, headers.get(RETURNED_BY)),
            crashes=(counted if type(counted) is int and 0 <= counted < 2**31 else 0) + abandoned,
            redelivered=abandoned or RETURNED_BY in headers,
        )
        if not no_ack:
            self._held[message.delivery_tag] = claim
        return claim

    def get(self, tag: int) -> Claim | None:
        return self._held.get(tag)

    def claims(self) -> list[Claim]:
        return list(self._held.values())

    def ack(self, receipt: Receipt) -> None:
        held = receipt.is_open and receipt.tag in self._held
        self.forget(receipt)
        if held:
            self._channel.basic_ack(receipt.tag)

    def forget(self, receipt: Receipt) -> None:
        if receipt.is_open:
            receipt.is_open = False
            self._held.pop(receipt.tag, None)

    def forget_all(self) -> None:
        """The channel has closed: RabbitMQ has taken the messages back, and will use their tags again."""
        for claim in self.claims():
            self.forget(claim.handle)
