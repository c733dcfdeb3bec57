"""The messages that one channel has received and not yet settled.

A classic queue says that a message was delivered before, but not how often or why. So whatever we return
to a queue goes back as a copy that carries the count, and RabbitMQ's own flag is left to mean a crash.
"""

from dataclasses import dataclass
from typing import Any

import amqp

from kombu_hermes.stores.values import Claim

CRASHES = "hermes-crashes"
RETURNED_BY = "hermes-returned-by"
_RETURNS = "x-delivery-count"
COUNTING_HEADERS = frozenset({CRASHES, RETURNED_BY, _RETURNS, "x-acquired-count"})
#: RabbitMQ would send a copy that has these to other queues too.
_ROUTING_HEADERS = frozenset({"CC", "BCC"})


@dataclass(slots=True)
class AmqpReceipt:
    """The handle of a claim."""

    inbox: "Inbox"
    tag: int
    source: str  # The broker's name for the queue.
    lane: int
    abandoned: bool  # RabbitMQ requeued it, so its headers are one crash behind.
    returned_by: object
    returns: int  # How often a quorum queue has taken it back.
    message: amqp.Message  # As it came.
    needs_properties: bool = False  # A stock client sent it, and no envelope could hold it.
    copies_stored: int = 0  # Of a replacement that RabbitMQ refused half way.
    is_open: bool = True

    def properties(self) -> dict[str, Any]:
        """Those that a copy of the message keeps."""
        dropped = COUNTING_HEADERS | _ROUTING_HEADERS
        headers = {name: value for name, value in (self.message.headers or {}).items() if name not in dropped}
        # RabbitMQ refuses a user_id that is not the publisher's.
        kept = {name: value for name, value in self.message.properties.items() if name != "user_id"}
        return kept | {"application_headers": headers}


class Inbox:
    """Turns a channel's messages into claims, and holds them until they are settled."""

    def __init__(self, channel: amqp.Channel) -> None:
        self._channel = channel
        self._held: dict[int, Claim] = {}

    def receive(self, queue: str, source: str, message: amqp.Message, *, no_ack: bool = False) -> Claim:
        """``message`` must come from a channel that has ``auto_decode`` off."""
        headers = message.headers or {}
        abandoned = bool(message.delivery_info["redelivered"])
        lane = message.properties.get("priority") or 0
        returned_by, returns = headers.get(RETURNED_BY), _count(headers.get(_RETURNS))
        claim = Claim(
            queue,
            message.body or b"",
            AmqpReceipt(self, message.delivery_tag, source, lane, abandoned, returned_by, returns, message),
            crashes=_count(headers.get(CRASHES)) + abandoned,
            redelivered=abandoned or RETURNED_BY in headers,
        )
        if not no_ack:
            self._held[message.delivery_tag] = claim
        return claim

    def get(self, tag: int) -> Claim | None:
        return self._held.get(tag)

    def claims(self) -> list[Claim]:
        return list(self._held.values())

    def ack(self, receipt: AmqpReceipt) -> None:
        held = receipt.is_open and receipt.tag in self._held
        self.forget(receipt)
        if held:
            self._channel.basic_ack(receipt.tag)

    def forget(self, receipt: AmqpReceipt) -> None:
        if receipt.is_open:
            receipt.is_open = False
            self._held.pop(receipt.tag, None)

    def forget_all(self) -> None:
        """The channel has closed: RabbitMQ has taken the messages back, and will use their tags again."""
        for claim in self.claims():
            self.forget(claim.handle)


def _count(header: object) -> int:
    return header if type(header) is int and 0 <= header < 2**31 else 0
