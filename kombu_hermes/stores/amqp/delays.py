"""Delays of any length, with no plugin.

RabbitMQ expires only the message at the head of a queue, so one queue cannot mix delays. Here each rung
of a ladder is a queue with one fixed time to live, twice that of the rung below. A message has a header
for each rung in the binary form of its delay. A rung's exchange takes it in if that header is there,
and otherwise passes it down, as does the rung's queue once the time is up. Every message waits on the
lowest rung, which lets it out into the real queue.
"""

import math
from typing import Any

import amqp

from kombu_hermes.stores.amqp.topology import Topology, explaining_406

STEP_MS = 125
#: The top rung is 8.5 years, and RabbitMQ allows 10. A worker sends what is still early round again.
RUNGS = [STEP_MS << level for level in range(32)]


def rungs_for(seconds: float) -> list[int]:
    """The rungs, lowest first, that add up to ``seconds`` and less than two steps more."""
    steps = math.ceil(min(seconds * 1000, sum(RUNGS)) / STEP_MS) | 1
    return [rung for level, rung in enumerate(RUNGS) if steps >> level & 1]


def rung_name(queue: str, rung: int) -> str:
    return f"{queue}-delay-{rung}ms"


def rung_header(rung: int) -> str:
    return f"hermes-delay-{rung}ms"


def declare_rung(channel: amqp.Channel, topology: Topology, queue: str, rung: int) -> None:
    """Declare the rungs from the bottom up, so that a message never meets a gap."""
    name = rung_name(queue, rung)
    arguments: dict[str, Any] = {"x-message-ttl": rung}
    passing = {}
    if rung > STEP_MS:
        arguments["x-dead-letter-exchange"] = passing["alternate-exchange"] = rung_name(queue, rung // 2)
    else:
        arguments["x-dead-letter-exchange"] = (
            topology.route(queue).exchange if topology.is_broadcast(queue) else ""
        )
    if topology.has_quorum_delays(queue):
        arguments |= {
            "x-queue-type": "quorum",
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",  # The at-least-once strategy requires this.
        }
    advice = "It holds delayed messages. Give every program the same quorum_delays, or delete it once empty."
    with explaining_406(name, advice):
        channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)
        channel.exchange_declare(name, "headers", durable=True, auto_delete=False, arguments=passing)
    channel.queue_bind(name, name, arguments={"x-match": "all", rung_header(rung): True})
