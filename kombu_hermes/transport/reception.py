"""Turns a claim into a delivery, or settles what must not be delivered."""

import logging
from typing import TYPE_CHECKING

from kombu_hermes.errors import SerializeError, fingerprint
from kombu_hermes.stores.values import Claim, Failure
from kombu_hermes.transport import revokes
from kombu_hermes.transport.delivery import Delivery
from kombu_hermes.transport.holdings import ack, fail
from kombu_hermes.transport.publisher import DEADLINE

if TYPE_CHECKING:
    from kombu_hermes.transport.channel import Channel

logger = logging.getLogger("kombu_hermes")


def receive(channel: "Channel", claim: Claim, queue: str, consumer_tag: str | None) -> Delivery | None:
    """``queue`` is kombu's name for the claim's queue. After a StoreError the claim is still held."""
    session, options = channel.connection, channel.connection.broker.options
    if claim.crashes >= options.max_deliveries:
        _refuse(channel, claim, f"Its worker died or stalled {claim.crashes} times, which is max_deliveries")
        return None
    info = {"redelivered": claim.redelivered, "consumer_tag": consumer_tag}
    try:
        envelope = session.broker.unpack(claim)
        delivery = Delivery(
            channel, None, queue, claim.body, envelope, options.priority_of(claim.queue), info
        )
    except SerializeError as error:
        _refuse(channel, claim, str(error))
        return None
    deadline = delivery.properties.pop(DEADLINE, None)
    if isinstance(deadline, float) and deadline < session.topology.transient.now():
        channel.holdings.settle(claim, ack)
        return None
    if envelope.message.execute_at is not None and (records := session.store.records):
        delivery.revoked = records.get(revokes.TABLE, envelope.message.id) is not None
    delivery.delivery_tag = channel.holdings.tag(claim)
    return delivery


def _refuse(channel: "Channel", claim: Claim, reason: str) -> None:
    if claim.problem is None:
        reason = f"{reason} ({fingerprint(claim.body)})"
    logger.error("A message in the queue %r goes to failed: %s", claim.queue, reason)
    channel.holdings.settle(claim, fail(Failure(reason)))
