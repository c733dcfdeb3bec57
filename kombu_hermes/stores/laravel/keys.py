"""The map of keys. Each starts with ``global_keyprefix``, and holds the queue's name, hash tag and all."""

import re
from typing import NamedTuple

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.stores.redis.client import encode

_LARAVELS = "queues:"
_OURS = "kombu_hermes:laravel:"
_COMPANION = re.compile(r":(delayed|reserved|notify)\Z")


def is_queue_name(name: str) -> bool:
    return not _COMPANION.search(name)


class LaravelQueueKeys(NamedTuple):
    """Every script takes these, in this order."""

    ready: bytes  # ``queues:<name>``. List of jobs, the next at its head.
    delayed: bytes  # ``queues:<name>:delayed``. Sorted set of jobs, by due time.
    reserved: bytes  # ``queues:<name>:reserved``. Sorted set of jobs, by the end of their reservation.
    notify: bytes  # ``queues:<name>:notify``. One entry for each ready job; PHP's block_for waits on it.
    failed: bytes  # ``kombu_hermes:laravel:failed:<name>``. Hash: token to job.
    reasons: bytes  # ``kombu_hermes:laravel:reasons:<name>``. Hash: token to Failure.
    lines: bytes  # ``kombu_hermes:laravel:lines:<name>``. Sorted set of tickets: see redis/lines.py.
    blocked: bytes  # ``kombu_hermes:laravel:blocked:<name>``. Hash: ticket to job.


class KeyMap:
    """Gives the keys of a queue, and the queue of a key."""

    def __init__(self, prefix: str) -> None:
        self._laravels = prefix + _LARAVELS
        self._ours = [f"{prefix}{_OURS}{role}:" for role in ("failed", "reasons", "lines", "blocked")]
        self._in_horizon = f"{prefix}{_OURS}horizon:"
        #: Set of the names of declared queues. Laravel's exist only while they hold something.
        self.declared = encode(f"{prefix}{_OURS}queues")

    def of(self, queue: str) -> LaravelQueueKeys:
        if not is_queue_name(queue):
            raise ConfigurationError(
                f"{queue!r:.200} cannot name a queue: Laravel has another use for that key"
            )
        ready = self._laravels + queue
        companions = (f"{ready}:{role}" for role in ("delayed", "reserved", "notify"))
        return LaravelQueueKeys(*map(encode, (ready, *companions, *(start + queue for start in self._ours))))

    def in_horizon(self, queue: str) -> bytes:
        """Hash: the id of a failure that we gave Horizon, to the place where we keep it. See failures.py."""
        return encode(self._in_horizon + queue)

    def pattern(self) -> bytes:
        """For SCAN: it matches at least every key that ``queue_in`` knows."""
        return encode(re.sub(r"[\\*?\[]", r"\\\g<0>", self._laravels.removesuffix(_LARAVELS)) + "[qk]*:*")

    def queue_in(self, key: bytes) -> str | None:
        name = key.decode(errors="replace")
        if start := next(filter(name.startswith, self._ours), None):
            return name.removeprefix(start)
        if name.startswith(self._laravels) and not name.endswith(":notify"):
            queue = _COMPANION.sub("", name.removeprefix(self._laravels))
            return queue if is_queue_name(queue) else None
        return None
