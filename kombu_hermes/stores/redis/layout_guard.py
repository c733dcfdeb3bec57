"""Keeps a producer from making a key of one type where PHP expects another.

Redis removes an empty key, and the next write decides its type. After a wrong one, PHP's own writes fail,
and phpredis does not raise. So this goes by the other shared queues, and by what was seen before.
"""

import time

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.redis.client import decode
from kombu_hermes.stores.redis.layouts import advice_for
from kombu_hermes.stores.redis.records import RedisRecords
from kombu_hermes.stores.redis.samples import holds_messages
from kombu_hermes.stores.redis.steps import Steps

#: The table that gives the layout in which PHP reads each shared queue and each forward queue.
LAYOUTS = "layouts"
_TRUST_SECONDS = 10.0


class LayoutGuard:
    """Compares the option ``layout`` with what Redis shows of PHP's."""

    def __init__(self, runner: Steps) -> None:
        self._steps = runner
        self._options = runner.options
        self._records = RedisRecords(runner.client)
        self._trusted_until = 0.0
        self._noted: set[str] = set()

    def check(self, queue: str) -> None:
        """Raise StoreError if PHP seems to keep this shared queue in another type of key."""
        if time.monotonic() < self._trusted_until:
            return
        options, seen = self._options, self.learn()
        if options.is_layout_given:
            # The usual layout needs no record, and a producer leaves REMP's keys as it finds them.
            if options.layout == "list":
                self.note(queue)
        elif not seen:
            noted = self._records.all(LAYOUTS)
            seen = {name: noted[name] for name in options.shared_queues() if noted.get(name, "set") != "set"}
        for name, kind in seen.items():
            raise StoreError(
                f"Nothing was sent to {queue!r:.200}: the shared queue {name!r:.200} holds a {kind}, or did "
                f"when last seen, and the layout here is {options.layout}. {advice_for(kind)} "
                "If that is out of date, give the option layout explicitly."
            )
        self._trusted_until = time.monotonic() + _TRUST_SECONDS

    def learn(self) -> dict[str, str]:
        """Record and return the shared queues that PHP keeps in another type of key right now."""
        client, queues = self._steps.client, self._options.shared_queues()
        keys = [self._steps.keys(queue).shared for queue in queues]
        kinds = map(decode, client.pipeline([(b"TYPE", key) for key in keys]) if keys else ())
        seen = {
            queue: kind
            for queue, key, kind in zip(queues, keys, kinds, strict=True)
            if kind not in ("none", self._options.layout)
            and (kind == "stream" or holds_messages(client, key, kind))
        }
        for queue, kind in seen.items():
            self._records.set(LAYOUTS, queue, kind)
            self._trusted_until = 0.0
        return seen

    def note(self, queue: str) -> None:
        """Record that PHP reads this queue in our layout."""
        if queue not in self._noted:
            self._records.set(LAYOUTS, queue, self._options.layout)
            self._noted.add(queue)

    def forget(self, queue: str) -> None:
        self._noted.discard(queue)
        self._records.delete(LAYOUTS, queue)
