"""What kombu's ``Producer.batch()`` publishes through, from kombu 5.7."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import amqp
from kombu import exceptions

from kombu_hermes.stores.amqp.publisher import Entry

#: Publishes a message that is not translated. Returns whether RabbitMQ has confirmed it.
PublishAsIs = Callable[..., bool]
PutMany = Callable[[Sequence[Entry], Callable[[int], None], float | None], None]


class PublishBatch:
    """Buffers publishes, and waits once for the confirms of each flush. A failed flush is never repeated.

    Its error has ``stored``: the indexes, from the batch's first message, of those that were surely stored.
    """

    def __init__(
        self,
        channel: object,
        max_size: int,
        translate: Callable[[amqp.Message, str, str], Entry | None],
        put_many: PutMany,
        publish_as_is: PublishAsIs,
    ) -> None:
        self.channel = channel  # kombu only compares it with the producer's.
        self._max_size = max_size
        self._translate = translate
        self._put_many = put_many
        self._publish_as_is = publish_as_is
        self._indexes = itertools.count()
        self._buffer: list[tuple[int, Entry | Callable[[], bool]]] = []
        self._stored: list[int] = []
        self._timeout: float | None = None
        self._failure: BaseException | None = None
        self._ended: str | None = None

    def publish(
        self, message: amqp.Message, exchange: str = "", routing_key: str = "", **options: Any
    ) -> None:
        """A message that cannot be translated raises now, and leaves the batch as it was."""
        self._check_usable()
        entry = self._translate(message, exchange, routing_key)
        if entry is None and message.headers:
            message.properties["application_headers"] = dict(message.headers)  # The caller may reuse its own.
        as_is = partial(self._publish_as_is, message, exchange, routing_key, **options)
        self._buffer.append((next(self._indexes), entry or as_is))
        self._timeout = options.get("confirm_timeout") or options.get("timeout") or self._timeout
        if len(self._buffer) >= self._max_size:
            self.flush()

    def flush(self) -> None:
        self._check_usable()
        buffer, self._buffer = self._buffer, []
        try:
            for _, run in itertools.groupby(buffer, lambda each: isinstance(each[1], Entry)):
                self._send(list(run))
        except BaseException as error:
            self._failure = error
            if isinstance(error, Exception):
                raise self._error(f"A batch failed after {len(self._stored)} were stored: {error}") from error
            raise

    def discard(self) -> None:
        self._buffer, self._ended = [], "aborted"

    def close(self) -> None:
        self._buffer, self._ended = [], "closed"

    def _send(self, run: list[tuple[int, Entry | Callable[[], bool]]]) -> None:
        if entries := [each for _, each in run if isinstance(each, Entry)]:
            self._put_many(entries, lambda place: self._stored.append(run[place][0]), self._timeout)
        for index, publish in run:
            if not isinstance(publish, Entry) and publish():
                self._stored.append(index)

    def _check_usable(self) -> None:
        if self._ended:
            raise RuntimeError(f"The publish batch is {self._ended}")
        if self._failure is not None:
            raise self._error("A publish batch cannot be used after it has failed") from self._failure

    def _error(self, text: str) -> Exception:
        error: Any = exceptions.BatchPublishError(text)
        error.stored = sorted(self._stored)
        return error  # type: ignore[no-any-return]
