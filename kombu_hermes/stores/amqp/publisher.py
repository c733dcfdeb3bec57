"""Everything that puts a message into RabbitMQ, for the store and the transport alike."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import amqp

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.amqp import delays
from kombu_hermes.stores.amqp.confirms import ConfirmedChannel, QueueFull
from kombu_hermes.stores.amqp.topology import Route, Topology, check_name
from kombu_hermes.stores.values import Failure, Item, failed_queue

#: Seconds for which RabbitMQ may leave a request unanswered.
TIMEOUT = 30.0

# All headers must fit in one frame, of 128 KiB by default.
_MAX_REASON, _MAX_TRACEBACK = 2_000, 16_000
_LONGEST_EXPIRATION = 10 * 365 * 86400  # RabbitMQ refuses more.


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
            self._topology.declare(self.channel, queue)
            self._declared.add(queue)
        elif self.depth(queue) is None:
            self.channel.queue_declare(queue, durable=True, auto_delete=False)

    def put(self, queue: str, item: Item, via: Route | None = None, timeout: float | None = None) -> None:
        """With ``via``, RabbitMQ picks the queues, and the worker that receives it sees to any delay."""
        check_name(queue)
        message = self._message(queue, item.body, priority=item.lane or None)
        delay = 0 if item.execute_at is None else item.execute_at - time.time()
        if via is not None:
            self._send(message, via, lambda: None, timeout)
        elif delay > 0:
            self._put_delayed(queue, message, delay, timeout)
        else:
            if self._topology.is_shared(queue) and queue not in self._declared:
                self.declare(queue)
            self._send(message, self._topology.route(queue), lambda: self.declare(queue), timeout)

    def put_back(self, queue: str, source: str, body: bytes, lane: int, headers: dict[str, Any]) -> None:
        """Add a copy to the very queue that it came from, unless that has been deleted."""
        message = self._message(queue, body, priority=lane or None, application_headers=headers)
        self._send(message, Route("", source, mandatory=False), lambda: None)

    def put_failed(self, queue: str, body: bytes, failure: Failure) -> None:
        check_name(queue)
        name = failed_queue(queue)
        headers = {"hermes-reason": _printable(failure.reason[:_MAX_REASON])}
        if failure.traceback:
            headers["hermes-traceback"] = _printable(failure.traceback[-_MAX_TRACEBACK:])
        arguments = {"x-queue-type": "quorum"} if self._topology.is_quorum(queue) else {}
        declare = partial(
            self.channel.queue_declare, name, durable=True, auto_delete=False, arguments=arguments
        )
        message = self._message(queue, body, application_headers=headers, timestamp=int(failure.failed_at))
        if failure.expires_at is not None:
            lifetime = min(max(failure.expires_at - time.time(), 0), _LONGEST_EXPIRATION)
            message.properties["expiration"] = str(round(lifetime * 1000))
        try:
            self._send(message, Route("", name), declare)
        except QueueFull as error:
            raise StoreError(str(error)) from error  # Nothing drains this queue, so waiting will not help.

    def put_for_php(self, queue: str, body: bytes, origin: str) -> None:
        """PHP will declare this queue too, whether or not it is among the priorities."""
        check_name(queue)
        route = self._topology.route(queue)
        self._send(self._message(origin, body), route, lambda: self._topology.declare(self.channel, queue))

    def _put_delayed(self, queue: str, message: amqp.Message, delay: float, timeout: float | None) -> None:
        rungs = delays.rungs_for(delay)
        message.properties["application_headers"] = {delays.rung_header(rung): True for rung in rungs}
        height = delays.RUNGS.index(rungs[-1]) + 1

        def build_ladder(start: int) -> None:
            for rung in delays.RUNGS[start:height]:
                delays.declare_rung(self.channel, self._topology, queue, rung)
            self._rungs_declared[queue] = max(start, height)

        self.declare(queue)  # Every time: a message that leaves the ladder for no queue is dropped.
        build_ladder(self._rungs_declared.get(queue, 0))
        self._send(
            message, Route(delays.rung_name(queue, rungs[-1]), queue), lambda: build_ladder(0), timeout
        )

    def _message(self, queue: str, body: bytes, **properties: Any) -> amqp.Message:
        return amqp.Message(body, **self._topology.properties(queue), **properties)

    def _send(
        self, message: amqp.Message, route: Route, declare: Callable[[], object], timeout: float | None = None
    ) -> None:
        """Publish. If the exchange or the queue proves to be missing, ``declare`` it and publish again."""
        try:
            if not self._arrives(message, route, timeout):
                declare()
                if not self._arrives(message, route, timeout):
                    raise StoreError(
                        f"RabbitMQ has no queue for {route.key!r} on exchange {route.exchange!r}"
                    )
        except amqp.ChannelError as error:
            raise StoreError(f"RabbitMQ refused a message of {len(message.body)} bytes: {error}") from error

    def _arrives(self, message: amqp.Message, route: Route, timeout: float | None) -> bool:
        try:
            return self.channel.publish(message, route, timeout or TIMEOUT)
        except amqp.NotFound:
            return False


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
