"""The lines in which messages wait for a slot.

One sorted set holds all the lines of a queue. Its members are tickets, ``<line> <order> <token>``, which
all have the score 0, and so sort by their text. A hash leads from each ticket to its message.
"""

from collections.abc import Callable

from kombu_hermes.stores.base import Lines
from kombu_hermes.stores.redis import steps
from kombu_hermes.stores.redis.client import RedisClient, decode, encode
from kombu_hermes.stores.redis.entries import shared_place
from kombu_hermes.stores.values import Claim

_PAGE = 256


def new_ticket(line: str, order: float, token: bytes) -> bytes:
    return b"%b %016d %b" % (encode(line), _microseconds(order), token)


def order_of(ticket: bytes | None) -> float | None:
    return None if ticket is None else int(ticket.split()[1]) / 1e6


def bounds(line: str) -> tuple[str, str]:
    """The range of a line's tickets, for ZRANGEBYLEX."""
    return f"[{line} ", f"({line}!"


def _microseconds(order: float) -> int:
    return min(max(round(order * 1e6), 0), 10**16 - 1)


class TicketLines(Lines):
    """The questions that the tickets alone answer. Each store adds its own way in and out."""

    def __init__(self, client: RedisClient, tickets_key: Callable[[str], bytes]) -> None:
        self._client = client
        self._tickets_key = tickets_key

    def first(self, queue: str, line: str) -> float | None:
        tickets = self._client.call(b"ZRANGEBYLEX", self._tickets_key(queue), *bounds(line), b"LIMIT", 0, 1)
        return order_of(tickets[0] if tickets else None)

    def length(self, queue: str, line: str) -> int:
        return int(self._client.call(b"ZLEXCOUNT", self._tickets_key(queue), *bounds(line)))

    def names(self, queue: str) -> list[str]:
        key, start = self._tickets_key(queue), "-"
        names: list[str] = []
        while True:
            tickets = self._client.call(b"ZRANGEBYLEX", key, start, b"+", b"LIMIT", 0, _PAGE)
            names += dict.fromkeys(decode(ticket.split()[0]) for ticket in tickets)
            if len(tickets) < _PAGE:
                return names
            start = bounds(names[-1])[1]


class RedisLines(TicketLines):
    """The lines of Hermes's queues and of our own."""

    def __init__(self, runner: steps.Steps) -> None:
        super().__init__(runner.client, lambda queue: runner.keys(queue).lines)
        self._steps = runner

    def mark(self, claim: Claim) -> str:
        return decode(claim.handle)

    def is_held(self, queue: str, mark: str) -> bool:
        return bool(self._steps.send(queue, (b"HEXISTS", self._steps.keys(queue).claims, mark)))

    def block(self, claim: Claim, line: str, order: float) -> None:
        ticket = new_ticket(line, order, claim.handle)
        self._steps.run(steps.BLOCK, [claim.queue], claim.handle, ticket, shared_place(_microseconds(order)))

    def unblock(self, queue: str, line: str) -> float | None:
        return order_of(self._steps.run(steps.UNBLOCK, [queue], *bounds(line)))
