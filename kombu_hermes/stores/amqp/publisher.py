"""Everything that puts a message into RabbitMQ, for the store and the transport alike."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import amqp

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.amqp import delays
from kombu_hermes.stores.amqp.confirms import ConfirmedChannel, Outcome, Publish, QueueFull
from kombu_hermes.stores.amqp.topology import Route, Topology, check_name
from kombu_hermes.stores.values import Failure, Item, failed_queue

logger = logging.getLogger("kombu_hermes")

#: Seconds for which RabbitMQ may leave a request unanswered.
TIMEOUT = 30.0

# All headers must fit in one frame, of 128 KiB by default.
_MAX_REASON, _MAX_TRACEBACK = 2_000, 16_000
_LONGEST_EXPIRATION = 10 * 365 * 86400  # RabbitMQ refuses more.


class Entry(NamedTuple):
    """An item, and where it goes."""

    queue: str
    item: Item
    #: With this, RabbitMQ picks the queues, and the worker that receives the item sees to any delay.
    via: Route | None = None


class Publisher:
    """Publishes on a channel of its own, so that a refusal closes no consumer's. For one thread at a time."""

    def __init__(self, connection: amqp.Connection, topology: Topology) -> None:
        self.channel = ConfirmedChannel(connection)
        self._topology = topology
        self._declared: set[str] = set()
        self._rungs_declared: dict[str, int] = {}

    def depth(self, name: str) -> int | None:
        """How many messages are ready in a queue, or None if there is no such queue."""
        try:
            return int(self.channel.queue_declare(name, passive=True).message_count)
        except amqp.NotFound:
            return None

    def declare(self, queue: str) -> None:
        """A private queue that exists stays as it is: Celery may have given it arguments."""
        check_name(queue)
        if self._topology.is_shared(queue):
            self.declare_for_php(queue)
        elif self.depth(queue) is None:
            self.channel.queue_declare(queue, durable=True, auto_delete=False)

    def declare_for_php(self, queue: str) -> tuple[str, int, int]:
        """Returns the name, and the numbers of ready messages and of consumers."""
        is_guess = self._topology.guesses_durability and queue not in self._declared
        is_first = is_guess and self.depth(queue) is None
        declared = self._topology.declare(self.channel, queue)
        self._declared.add(queue)
        if is_first:
            logger.warning(
                "The queue %r did not exist, and is now declared as durable. Hermes before 6.0 then fails "
                "with PRECONDITION_FAILED: for that, delete the queue and set the transport option "
                "durable=false. Otherwise set durable=true, which ends this warning",
                queue,
            )
        return declared

    def put(self, entry: Entry, timeout: float | None = None) -> None:
        self._send(self._prepare(entry, set()), timeout)

    def put_many(
        self, entries: Sequence[Entry], on_stored: Callable[[int], None], timeout: float | None = None
    ) -> None:
        """Publish all, and wait once for the confirms. A full queue does not hold back the others' items."""
        checked: set[str] = set()
        publishes: list[Publish] = []
        try:
            for entry in entries:
                publishes.append(self._prepare(entry, checked, check=len(entries) > 1))
        finally:  # The entries before one that cannot be sent still go, as in a loop of puts.
            try:
                self._send_all(publishes, timeout)
            finally:
                for index, each in enumerate(publishes):
                    if each.outcome is Outcome.TAKEN:
                        on_stored(index)

    def put_back(self, queue: str, source: str, message: amqp.Message) -> None:
        """Add a copy to the very queue that it came from, unless that has been deleted."""
        message.properties |= self._topology.properties(queue)
        self._send(Publish(message, Route("", source, mandatory=False)))

    def put_failed(
        self, queue: str, body: bytes, failure: Failure, properties: dict[str, Any] | None = None
    ) -> None:
        """``properties`` are those of a message whose body is not all of it."""
        check_name(queue)
        name = failed_queue(queue)
        message = amqp.Message(body, **(properties or {}) | self._topology.properties(queue))
        headers = {**(message.headers or {}), "hermes-reason": _printable(failure.reason[:_MAX_REASON])}
        if failure.traceback:
            headers["hermes-traceback"] = _printable(failure.traceback[-_MAX_TRACEBACK:])
        message.properties.update(application_headers=headers, timestamp=int(failure.failed_at))
        message.properties.pop("expiration", None)
        if failure.expires_at is not None:
            lifetime = min(max(failure.expires_at - time.time(), 0), _LONGEST_EXPIRATION)
            message.properties["expiration"] = str(round(lifetime * 1000))
        arguments = {"x-queue-type": "quorum"} if self._topology.is_quorum(queue) else {}
        declare = partial(
            self.channel.queue_declare, name, durable=True, auto_delete=False, arguments=arguments
        )
        try:
            self._send(Publish(message, Route("", name), declare))
        except QueueFull as error:
            raise StoreError(str(error)) from error  # Nothing drains this queue, so waiting will not help.

    def put_for_php(self, queue: str, body: bytes, origin: str) -> None:
        """PHP will declare this queue too, whether or not it is among the priorities."""
        check_name(queue)
        message = amqp.Message(body, **self._topology.properties(origin))
        self._send(Publish(message, self._topology.route(queue), partial(self.declare_for_php, queue)))

    def _prepare(self, entry: Entry, checked: set[str], *, check: bool = False) -> Publish:
        """``checked`` holds the queues that this call has seen to exist. ``check`` looks for each once."""
        queue, item, via = entry
        check_name(queue)
        message = amqp.Message(item.body, **self._topology.properties(queue), priority=item.lane or None)
        if via is not None:
            return Publish(message, via)
        delay = 0 if item.execute_at is None else item.execute_at - time.time()
        is_new = self._topology.is_shared(queue) and queue not in self._declared
        # A message that leaves the delay queues for no queue is dropped, so each delay needs a look.
        if queue not in checked and (check or is_new or delay > 0):
            self.declare(queue)
            checked.add(queue)
        if delay > 0:
            return self._delayed(queue, message, delay)
        return Publish(message, self._topology.route(queue), partial(self.declare, queue))

    def _delayed(self, queue: str, message: amqp.Message, delay: float) -> Publish:
        rungs = delays.rungs_for(delay)
        message.properties["application_headers"] = {delays.rung_header(rung): True for rung in rungs}
        height = delays.RUNGS.index(rungs[-1]) + 1

        def build_ladder(start: int) -> None:
            for rung in delays.RUNGS[start:height]:
                delays.declare_rung(self.channel, self._topology, queue, rung)
            self._rungs_declared[queue] = max(start, height)

        build_ladder(self._rungs_declared.get(queue, 0))
        return Publish(message, Route(delays.rung_name(queue, rungs[-1]), queue), partial(build_ladder, 0))

    def _send_all(self, publishes: Sequence[Publish], timeout: float | None) -> None:
        """Publish. Where an exchange or a queue proves to be missing, declare it and publish again."""
        try:
            with _explaining_refusal(publishes):
                self.channel.publish(publishes, timeout or TIMEOUT)
        except amqp.NotFound:  # That closed the channel, so no missing confirm will come.
            again = [each for each in publishes if each.outcome is not Outcome.TAKEN]
        else:
            again = [each for each in publishes if each.outcome is Outcome.UNROUTED]
        for each in again:
            each.outcome = Outcome.UNROUTED
            each.declare()
            with contextlib.suppress(amqp.NotFound), _explaining_refusal([each]):
                self.channel.publish([each], timeout or TIMEOUT)
                if each.outcome is not Outcome.UNROUTED:
                    continue
            raise StoreError(
                f"RabbitMQ has no queue for {each.route.key!r} on exchange {each.route.exchange!r}"
            )
        for each in publishes:
            if each.outcome is Outcome.REFUSED:
                name = each.route.key or each.route.exchange
                raise QueueFull(f"RabbitMQ refused a message for {name!r}. Is it full?")

    def _send(self, publish: Publish, timeout: float | None = None) -> None:
        self._send_all([publish], timeout)


@contextlib.contextmanager
def _explaining_refusal(publishes: Sequence[Publish]) -> Iterator[None]:
    try:
        yield
    except amqp.NotFound:
        raise
    except amqp.ChannelError as error:
        size = max(len(each.message.body) for each in publishes)
        raise StoreError(f"RabbitMQ refused a message of {size} bytes: {error}") from error


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
