"""The messages that an operation counted, which are the only ones that it may change."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.messages import InspectedMessage, count, scan
from kombu_hermes.stores.values import State, Stored

_BUCKETS = 16_384
_PAUSE_EVERY = 1000


class Selection:
    """Keeps a 64-bit hash for each match, and no bodies: memory stays small, and a full disk is no obstacle.

    A message that arrives later has no hash here. One that comes back, as a replayed message does when it
    fails again, has used its hash up.
    """

    def __init__(
        self,
        deployment: Deployment,
        queues: Sequence[str],
        wanted: Filter,
        on_match: Callable[[Stored], None] = lambda stored: None,
    ) -> None:
        self._broker = broker = deployment.broker
        self._warn = deployment.warn
        self._hashes: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self.counts: Counter[tuple[str, State]] = Counter()
        self.missing_ids = set(wanted.ids)
        with deployment.progress("Counting", lambda: count(broker, queues, wanted.states)) as advance:
            for stored in wanted.search(deployment, queues, advance):
                on_match(stored)
                key = _hash(stored)
                self._hashes[key % _BUCKETS].append(key)
                self.counts[stored.queue, stored.state] += 1
                if wanted.ids and (message := InspectedMessage(broker, stored).message):
                    self.missing_ids.discard(message.id)
        self.queues = list(dict.fromkeys(queue for queue, _ in self.counts))
        self._states = wanted.states

    def take(self) -> Iterator[Stored]:
        """Find each counted message again, where it is now, and yield it once."""
        return filter(None, self.take_with_pauses())

    def take_with_pauses(self) -> Iterator[Stored | None]:
        """Like ``take``, but yield None after many messages that do not match, and after each scan."""
        passed = 0
        for queue in self.queues:
            left = sum(self.counts[queue, state] for state in self._states)
            before = None
            # A store that pages by position skips messages when those before them go, so look again.
            while left and left != before:
                before = left
                for stored in scan(self._broker, [queue], self._states, self._warn):
                    if self._use_up(_hash(stored)):
                        yield stored
                        if not (left := left - 1):
                            break
                    elif not (passed := (passed + 1) % _PAUSE_EVERY):
                        yield None
                yield None

    def _use_up(self, key: int) -> bool:
        try:
            self._hashes[key % _BUCKETS].remove(key)
        except ValueError:
            return False
        return True


def _hash(stored: Stored) -> int:
    return hash((stored.queue, stored.body, stored.problem and stored.due))
