"""The lines in which jobs wait for a slot."""

from kombu_hermes.stores.base import Lines
from kombu_hermes.stores.laravel import reservations, steps
from kombu_hermes.stores.laravel.horizon import Horizon
from kombu_hermes.stores.laravel.keys import KeyMap
from kombu_hermes.stores.redis.client import RedisClient, decode
from kombu_hermes.stores.redis.lines import TicketLines, bounds, new_ticket, order_of
from kombu_hermes.stores.values import Claim


class SharedLines(TicketLines):
    """The lines of Laravel's own queues. A job that leaves one goes to the head of Laravel's list."""

    def __init__(self, client: RedisClient, keys: KeyMap, horizon: Horizon) -> None:
        super().__init__(client, lambda queue: keys.of(queue).lines)
        self._keys = keys
        self._horizon = horizon

    def mark(self, claim: Claim) -> str:
        return decode(claim.handle.token) if claim.handle else ""

    def is_held(self, queue: str, mark: str) -> bool:
        """A reservation is known only by its whole text, so this searches the jobs in flight."""
        keys, cursor = self._keys.of(queue), b"0"
        while (cursor := self._client.run(steps.FIND_MARK, keys, (cursor, mark))) != 1:
            if cursor == b"0":
                return False
        return True

    def block(self, claim: Claim, line: str, order: float) -> None:
        if claim.handle:
            member, token = claim.handle
            job = reservations.released(claim.handle, crashed=False) if claim.redelivered else claim.body
            arguments = (member, new_ticket(line, order, token), job)
            self._client.run(steps.BLOCK, self._keys.of(claim.queue), arguments)
            self._horizon.released(claim, claim.queue)

    def unblock(self, queue: str, line: str) -> float | None:
        return order_of(self._client.run(steps.UNBLOCK, self._keys.of(queue), bounds(line)))


class LaravelLines(Lines):
    """Passes each call to the layout that holds the queue."""

    def __init__(self, client: RedisClient, keys: KeyMap, private: Lines, horizon: Horizon) -> None:
        self._options = client.options
        self._shared = SharedLines(client, keys, horizon)
        self._private = private

    def _home(self, queue: str) -> Lines:
        return self._private if self._options.priority_of(queue) is None else self._shared

    def mark(self, claim: Claim) -> str:
        return self._home(claim.queue).mark(claim)

    def is_held(self, queue: str, mark: str) -> bool:
        return self._home(queue).is_held(queue, mark)

    def block(self, claim: Claim, line: str, order: float) -> None:
        self._home(claim.queue).block(claim, line, order)

    def first(self, queue: str, line: str) -> float | None:
        return self._home(queue).first(queue, line)

    def unblock(self, queue: str, line: str) -> float | None:
        return self._home(queue).unblock(queue, line)

    def length(self, queue: str, line: str) -> int:
        return self._home(queue).length(queue, line)

    def names(self, queue: str) -> list[str]:
        return self._home(queue).names(queue)
