"""Whether a message is still in the store, for those who know only its id."""

import contextlib
import itertools
from collections.abc import Collection, Iterator

from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError
from kombu_hermes.stores.values import State, Stored

#: In the order in which a message usually moves.
_LIVE_STATES = (State.DELAYED, State.BLOCKED, State.READY, State.IN_FLIGHT)


def missing(
    broker: Broker, ids: Collection[str], likely_queue: str = "", most: int | None = None
) -> set[str]:
    """The ids of messages that have gone or failed. None is named if ``most`` messages were read in vain."""
    wanted = set(ids)
    messages = _twice(broker, likely_queue)
    for stored in itertools.islice(messages, most) if wanted else ():
        with contextlib.suppress(SerializeError):
            wanted.discard(broker.unpack(stored).message.id)
        if not wanted:
            break
    return wanted if wanted and next(messages, None) is None else set()


def _twice(broker: Broker, likely_queue: str) -> Iterator[Stored]:
    """One pass can miss a message that moves back meanwhile, as a retry does."""

    def queues() -> Iterator[str]:
        yield from [likely_queue] if likely_queue else []
        others = [each for each in broker.store.queues() if each != likely_queue]
        yield from (*others, *([likely_queue] if likely_queue else []), *others)

    for queue in queues():
        for state in _LIVE_STATES:
            yield from broker.browser.scan(queue, state)
