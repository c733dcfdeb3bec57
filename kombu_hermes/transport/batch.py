"""What kombu's ``Producer.batch()`` publishes through, from kombu 5.7."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from kombu import exceptions

Entry = TypeVar("Entry")
#: A write that ``put_many`` cannot make. It returns False if the broker does not confirm it.
Action = Callable[[], object]
#: Before kombu 5.7, only ``delay_many`` makes batches.
BatchPublishError: type[Exception] = getattr(exceptions, "BatchPublishError", exceptions.KombuError)


class PublishBatch(Generic[Entry]):
    """Buffers the writes of publishes, and stores them together. A failed flush is never repeated.

    Its error has ``stored``: the indexes, from the batch's first message, of those that were surely stored.
    """

    def __init__(
        self,
        channel: object,
        max_size: int,
        writes_for: Callable[[Any, str, str, dict[str, Any]], Sequence[Entry | Action]],
        put_many: Callable[[Sequence[Entry], Callable[[int], None]], None],
    ) -> None:
        self.channel = channel  # kombu only compares it with the producer's.
        self._max_size = max_size
        self._writes_for = writes_for
        self._put_many = put_many
        self._writes: list[Entry | Action] = []
        self._messages: list[int] = []  # For each write, the index of its message.
        self._is_stored = bytearray()  # One byte for each message so far.
        self._failure: BaseException | None = None
        self._ended: str | None = None

    @property
    def stored(self) -> list[int]:
        return list(itertools.compress(itertools.count(), self._is_stored))

    def publish(self, message: Any, exchange: str = "", routing_key: str = "", **options: Any) -> None:
        """A message that cannot be routed or encoded raises now, and leaves the batch as it was."""
        self._check_usable()
        writes = self._writes_for(message, exchange, routing_key or "", options)
        if len(self._writes) + len(writes) > self._max_size:
            self.flush()  # The copies of one message stay in one flush.
        self._writes += writes
        self._messages += [len(self._is_stored)] * len(writes)
        self._is_stored.append(not writes)
        if len(self._writes) >= self._max_size:
            self.flush()

    def flush(self) -> None:
        self._check_usable()
        writes, messages, self._writes, self._messages = self._writes, self._messages, [], []
        done: list[int] = []
        try:
            self._send(writes, done)
        except BaseException as error:
            self._failure = error
            self._note_stored(messages, done)
            if isinstance(error, Exception):
                count = self._is_stored.count(1)
                raise self._error(f"A batch failed after {count} were stored: {error}") from error
            raise
        self._note_stored(messages, done)

    def discard(self) -> None:
        self._writes, self._messages, self._ended = [], [], "aborted"

    def close(self) -> None:
        self._writes, self._messages, self._ended = [], [], "closed"

    def _send(self, writes: list[Any], done: list[int]) -> None:
        start = 0
        for are_actions, group in itertools.groupby(writes, callable):
            run = list(group)
            if are_actions:
                done.extend(place for place, action in enumerate(run, start) if action() is not False)
            else:
                self._put_many(run, lambda place, start=start: done.append(start + place))  # type: ignore[misc]
            start += len(run)

    def _note_stored(self, messages: list[int], done: list[int]) -> None:
        """A message that goes to several queues is stored once it is in all of them."""
        missing = {messages[place] for place in set(range(len(messages))).difference(done)}
        for message in set(messages) - missing:
            self._is_stored[message] = True

    def _check_usable(self) -> None:
        if self._ended:
            raise RuntimeError(f"The publish batch is {self._ended}")
        if self._failure is not None:
            raise self._error("A publish batch cannot be used after it has failed") from self._failure

    def _error(self, text: str) -> Exception:
        error: Any = BatchPublishError(text)
        error.stored = self.stored
        return error  # type: ignore[no-any-return]
