"""The Store on RabbitMQ. Workers consume through kombu's connection, and move messages through this one.

A move is a confirmed publish and then an ack, so a crash between the two leaves the message in both places.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import amqp

from kombu_hermes.errors import NotSupported
from kombu_hermes.options import Options
from kombu_hermes.stores.amqp import delays
from kombu_hermes.stores.amqp.address import connection_settings
from kombu_hermes.stores.amqp.inbox import CRASHES, RETURNED_BY, AmqpReceipt
from kombu_hermes.stores.amqp.link import Link, OpenLink
from kombu_hermes.stores.amqp.options import AmqpConnectionOptions, AmqpOptions
from kombu_hermes.stores.amqp.publisher import Entry, Publisher
from kombu_hermes.stores.amqp.refusals import refuses_transient_queue
from kombu_hermes.stores.amqp.topology import Topology, check_name
from kombu_hermes.stores.base import ShutdownSignal, Store
from kombu_hermes.stores.values import Capabilities, Claim, Copy, Counts, Failure, Item, failed_queue


class AmqpStore(Store):
    """Queues on RabbitMQ, as Hermes declares them."""

    options_class: ClassVar[type[Options]] = AmqpOptions
    capabilities = Capabilities(
        lists_queues=False,
        counts_in_flight=False,
        fails_to_queue=True,
        counts_note="RabbitMQ tells no ages or messages in flight. For other queues, give --queue.",
    )
    batch_size: ClassVar[int] = 1

    def __init__(self, url: str, options: Options) -> None:
        assert isinstance(options, AmqpConnectionOptions)
        self._options = options
        self.settings = connection_settings(url, options)
        self.topology = self._topology_for(options)
        self._link = Link(self.settings, self.topology)
        self._name = uuid.uuid4().hex

    @staticmethod
    def _topology_for(options: Options) -> Topology:
        assert isinstance(options, AmqpOptions)
        return Topology(options, durable=options.durable)

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        raise NotSupported("RabbitMQ has no place for a shutdown signal. Give the path of a file")

    def connect(self) -> None:
        self._link.run(lambda opened: opened.publisher.channel.basic_qos(0, 0, False))  # Any round trip.

    def close(self) -> None:
        self._link.close()

    # Queues

    def declare(self, queue: str) -> None:
        self._link.run(lambda opened: opened.publisher.declare(queue))

    def try_transient_queue(self, queue: str, auto_delete: bool, arguments: dict[str, Any]) -> bool:
        """Declare a queue that is neither durable nor exclusive. False if the server permits none."""

        def declare(opened: OpenLink) -> bool:
            try:
                opened.publisher.channel.queue_declare(queue, auto_delete=auto_delete, arguments=arguments)
            except amqp.ChannelError:
                pass  # The caller's own declaration will meet the same refusal.
            except amqp.InternalError as error:
                if not refuses_transient_queue(error):
                    raise
                return False
            return True

        return self._link.run(declare)

    def exists(self, queue: str) -> bool:
        check_name(queue)
        return self._link.run(lambda opened: opened.publisher.depth(queue)) is not None

    def queues(self) -> list[str]:
        """AMQP cannot list queues, so these are the shared ones and Celery's default, where they exist."""
        return [
            queue for queue in dict.fromkeys([*self._options.shared_queues(), "celery"]) if self.exists(queue)
        ]

    def counts(self, queue: str) -> Counts:
        """AMQP does not tell how many are in flight."""

        def count(opened: OpenLink) -> Counts:
            delayed = sum(depth for _, depth in _ladder(opened.publisher, queue))
            ready, failed = (opened.publisher.depth(name) or 0 for name in (queue, failed_queue(queue)))
            return Counts(ready=ready, delayed=delayed, failed=failed)

        check_name(queue)
        return self._link.run(count)

    def purge(self, queue: str) -> int:
        def purge(opened: OpenLink) -> int:
            # Purge in the order in which messages move, so that none slips past.
            names = [name for name, _ in _ladder(opened.publisher, queue)][::-1]
            if opened.publisher.depth(queue) is not None:
                names.append(queue)
            return sum(opened.publisher.channel.queue_purge(name) or 0 for name in names)

        check_name(queue)
        return self._link.run(purge)

    def delete(self, queue: str) -> None:
        def delete(opened: OpenLink) -> None:
            channel = opened.publisher.channel
            for name, _ in reversed(list(_ladder(opened.publisher, queue))):
                channel.exchange_delete(name)
                channel.queue_delete(name)
            channel.queue_delete(queue)
            channel.queue_delete(failed_queue(queue))

        check_name(queue)
        self._link.run(delete)

    # Producing

    def put(self, queue: str, item: Item) -> None:
        self._link.run(lambda opened: opened.publisher.put(Entry(queue, item)))

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        left = dict(enumerate(entries))

        def put(opened: OpenLink) -> None:
            indexes = list(left)  # On a second connection, only what the first did not confirm.

            def report(place: int) -> None:
                del left[indexes[place]]
                on_stored(indexes[place])

            opened.publisher.put_many([Entry(*each) for each in left.values()], report)

        if entries:
            self._link.run(put)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        self._link.run(lambda opened: opened.publisher.put_failed(queue, item.body, failure))

    # Consuming

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        def take(opened: OpenLink) -> list[Claim]:
            channel, inbox = opened.reader()
            claims: list[Claim] = []
            for queue in queues:
                # Asking for a missing queue would close the channel, and so drop every claim on it.
                if opened.publisher.depth(queue) is not None:
                    while len(claims) < limit and (message := channel.basic_get(queue)) is not None:
                        claims.append(inbox.receive(queue, queue, message))
            return claims

        for queue in queues:
            check_name(queue)
        return self._link.run(take)

    def ack(self, claim: Claim) -> None:
        self._move(claim, lambda publisher: None)

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        """The message goes to the back of its queue."""
        copy = self.returned_copy(claim, crashed=crashed)
        self._move(claim, lambda publisher: publisher.put_back(claim.queue, claim.handle.source, copy))

    def returned_copy(self, claim: Claim, *, crashed: bool) -> amqp.Message:
        """The message as it came, so that a stock worker can still read it, with the count of its crashes."""
        receipt: AmqpReceipt = claim.handle
        properties = receipt.properties()
        properties["application_headers"] |= {CRASHES: claim.crashes + crashed, RETURNED_BY: self._name}
        return amqp.Message(receipt.message.body or b"", **properties)

    def has_unrecorded_crash(self, claim: Claim) -> bool:
        """Whether to ``release`` the claim before anyone runs it, so that its count outlives the next crash.

        Never twice in a row: a paused RabbitRun worker requeues all that it gets, and would get each copy.
        """
        receipt: AmqpReceipt = claim.handle
        return receipt.abandoned and receipt.returned_by != self._name

    def fail(self, claim: Claim, failure: Failure) -> None:
        properties = claim.handle.properties() if claim.handle.needs_properties else None
        self._move(claim, lambda to: to.put_failed(claim.queue, claim.body, failure, properties))

    def forward(self, claim: Claim, queue: str) -> None:
        self._move(claim, lambda publisher: publisher.put_for_php(queue, claim.body, claim.queue))

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        def publish(publisher: Publisher) -> None:
            for each in copies[claim.handle.copies_stored :]:
                if each.failure:
                    publisher.put_failed(claim.queue, each.item.body, each.failure)
                else:
                    publisher.put(Entry(claim.queue, each.item))
                claim.handle.copies_stored += 1

        self._move(claim, publish)

    def _move(self, claim: Claim, publish: Callable[[Publisher], None]) -> None:
        receipt: AmqpReceipt = claim.handle

        def move(opened: OpenLink) -> None:
            if receipt.is_open:
                publish(opened.publisher)
                receipt.inbox.ack(receipt)

        self._link.run(move)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        """A claim lasts as long as its channel."""
        return [claim for claim in claims if not claim.handle.is_open]

    def maintain(self, queues: Sequence[str]) -> None:
        """RabbitMQ itself takes back a dead consumer's messages."""

    # Waking: there is none. A consumer that wants to be woken uses the transport.

    def watch(self, queue: str) -> None:
        pass

    def unwatch(self, queue: str) -> None:
        pass

    def fileno(self) -> None:
        return None

    def refresh(self) -> None:
        pass

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return self._options.polling_interval


def _ladder(publisher: Publisher, queue: str) -> Iterator[tuple[str, int]]:
    """The name and depth of each rung that exists, lowest first."""
    for rung in delays.RUNGS:
        name = delays.rung_name(queue, rung)
        if (depth := publisher.depth(name)) is None:
            return
        yield name, depth
