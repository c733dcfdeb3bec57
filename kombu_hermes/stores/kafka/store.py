"""The Store protocol on Kafka."""

import contextlib
import time
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kombu_hermes.errors import HermesError, NotSupported, StoreUnavailable
from kombu_hermes.options import Options
from kombu_hermes.stores.base import ShutdownSignal, Store
from kombu_hermes.stores.checks import Checks
from kombu_hermes.stores.kafka import delays, topics
from kombu_hermes.stores.kafka.checks import check_topics
from kombu_hermes.stores.kafka.clients import TIMEOUT_SECONDS, Clients, TooLarge, TopicMissing
from kombu_hermes.stores.kafka.lookups import Lookups
from kombu_hermes.stores.kafka.member import Taken
from kombu_hermes.stores.kafka.options import KafkaOptions
from kombu_hermes.stores.kafka.producer import KafkaProducer, OutgoingRecord
from kombu_hermes.stores.kafka.reader import Reader
from kombu_hermes.stores.kafka.subscriptions import Subscriptions
from kombu_hermes.stores.kafka.writer import RecordWriter
from kombu_hermes.stores.values import Capabilities, Claim, Copy, Counts, Failure, Item, failed_queue


class _Handle(NamedTuple):
    """A claim's handle. Only the member that read a record can commit it, whichever store settles it."""

    reader: Reader
    taken: Taken

    @property
    def is_held(self) -> bool:
        return not (self.taken.is_settled or self.reader.member.is_lost(self.taken))


class KafkaStore(Store):
    """Queues on Kafka. A move is a write and then a commit, so a crash can repeat a message."""

    options_class = KafkaOptions
    capabilities = Capabilities(
        lists_queues=False,
        counts_in_flight=False,
        fails_to_queue=True,
        can_purge=False,
        has_lanes=False,
        counts_note="Ready is the consumer group's lag, and includes what is running. Kafka tells no ages.",
    )
    batch_size = 100

    def __init__(self, url: str, options: Options) -> None:
        assert isinstance(options, KafkaOptions)
        for queue in options.shared_queues():
            topics.checked(queue)
        self._options = options
        clients = Clients(url, options)
        self._producer = KafkaProducer(clients)
        self._lookups = Lookups(clients)
        self._writer = RecordWriter(self._producer, options)
        self._subscriptions = Subscriptions(clients, self._producer, self._writer, options)
        # Otherwise a store that is never closed would keep its partitions.
        weakref.finalize(self, self._subscriptions.close)

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        raise NotSupported("hermes-kafka:// has no place for the shutdown signal. Give the path of a file")

    def connect(self) -> None:
        self._producer.metadata()

    def checks(self, users: Sequence[str]) -> Checks:
        shared = self._options.shared_queues()
        return {"topics": lambda: check_topics(self._lookups, dict.fromkeys([*shared, *self.queues()]))}

    def is_same_as(self, other: Store) -> bool:
        return isinstance(other, KafkaStore) and other.cluster_id() == self.cluster_id()

    def cluster_id(self) -> str:
        return str(self._producer.metadata().cluster_id)

    def close(self) -> None:
        self._subscriptions.close()
        self._lookups.close()
        self._producer.close()

    # Queues

    def declare(self, queue: str) -> None:
        """Like PHP's driver, this creates no topic, though the broker may. A missing one is an error."""
        self._producer.partition_count(topics.checked(queue))

    def exists(self, queue: str) -> bool:
        return self._lookups.exists(topics.checked(queue))

    def queues(self) -> list[str]:
        """The topics that have a delay topic. A cluster's other topics are seldom queues."""
        found = self._producer.metadata().topics
        return sorted(topic for topic in found if topics.delay_topic(topic) in found)

    def counts(self, queue: str) -> Counts:
        # An app with no PHP side has the default priority too, and no topic for it.
        is_optional = queue in KafkaOptions().shared_queues()
        ready = self._lag(topics.checked(queue), is_optional)
        return Counts(
            ready, self._lag(topics.delay_topic(queue), True), 0, self._lag(failed_queue(queue), True)
        )

    def _lag(self, topic: str, is_optional: bool) -> int:
        with contextlib.suppress(*[TopicMissing] if is_optional else ()):
            return self._lookups.lag(topic, topics.group_of(topic, self._options))
        return 0

    def purge(self, queue: str) -> int:
        raise NotSupported(
            "hermes-kafka:// cannot purge. Stop the workers, and run kafka-consumer-groups.sh "
            "--reset-offsets --to-latest for the topic and for its delay topic"
        )

    def delete(self, queue: str) -> None:
        raise NotSupported(
            "hermes-kafka:// deletes no topic, since other groups may read it. Use kafka-topics.sh"
        )

    # Producing

    def put(self, queue: str, item: Item) -> None:
        self._producer.send([self._writer.record(queue, item)])

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        self._producer.send([self._writer.record(queue, item) for queue, item in entries], on_stored)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        self._writer.fail(queue, self._writer.key_of(queue, item.body), item.body, failure)

    # Consuming

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        """It takes only from the partitions that the group gives this store. ``fresh`` waits for those."""
        claims: list[Claim] = []
        for queue in queues:
            try:
                if len(claims) < limit:
                    claims += (self._take_fresh if fresh else self._take)(queue, limit - len(claims))
            except HermesError:
                if not claims:
                    raise
                break  # What was taken must reach the consumer. A lasting error comes again.
        return claims

    def _take_fresh(self, queue: str, limit: int) -> list[Claim]:
        if claims := self._take(queue, limit):
            return claims
        reader, group = self._subscriptions.reader(queue), topics.group_of(queue, self._options)
        ends = {n: end for n, (first, end) in self._lookups.offsets(queue, group).items() if end > first}
        deadline = time.monotonic() + self._options.visibility_timeout + 2 * TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            has_read = not ends or reader.has_read(ends)
            if (claims := self._take(queue, limit)) or has_read:
                return claims
            time.sleep(0.01)
        raise StoreUnavailable(f"The Kafka group {group!r} is still rebalancing, so {queue!r} cannot be read")

    def _take(self, queue: str, limit: int) -> list[Claim]:
        reader = self._subscriptions.reader(queue)
        claims = [
            Claim(queue, each.record.value, _Handle(reader, each), each.crashes, each.was_out)
            for each in reader.take(limit)
        ]
        try:
            if not topics.is_ours(queue, self._options):
                self._put_off(claims)
        except BaseException:
            for claim in claims:
                self.release(claim)
            raise
        return [claim for claim in claims if not claim.handle.taken.is_settled]

    def _put_off(self, claims: list[Claim]) -> None:
        """PHP writes a delayed message straight to the topic. Send it to wait with ours."""
        early, records = [], []
        for claim in claims:
            message = self._writer.message_in(claim.queue, claim.body)
            if message and (due := message.execute_at) and due > time.time():
                early.append(claim)
                records.append(delays.route(self._producer, claim.queue, _key(claim), claim.body, due))
        try:
            self._producer.send(records, lambda index: self.ack(early[index]))
        except TooLarge as error:
            for claim in early:
                claim.problem = str(error)

    def ack(self, claim: Claim) -> None:
        """The commit follows within 0.1 s, and a crash before it means another delivery."""
        claim.handle.reader.settle(claim.handle.taken, finished=True)

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        """The record stays where it is in its partition."""
        claim.handle.reader.settle(claim.handle.taken, finished=False, crashed=crashed)

    def fail(self, claim: Claim, failure: Failure) -> None:
        if claim.handle.is_held:
            self._writer.fail(claim.queue, _key(claim), claim.body, failure)
            self.ack(claim)

    def forward(self, claim: Claim, queue: str) -> None:
        if claim.handle.is_held:
            self._producer.send([OutgoingRecord(topics.checked(queue), _key(claim), claim.body)])
            self.ack(claim)

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        if claim.handle.is_held:
            for each in copies:
                if each.failure:
                    self.put_failed(claim.queue, each.item, each.failure)
                else:
                    self.put(claim.queue, each.item)
            self.ack(claim)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        """librdkafka's heartbeats keep the partitions. A claim is lost with its partition."""
        return [each for each in claims if each.handle.reader.member.is_lost(each.handle.taken)]

    def maintain(self, queues: Sequence[str]) -> None:
        """Kafka gives a dead member's partitions to the others by itself."""

    # Waking

    def watch(self, queue: str) -> None:
        self._subscriptions.reader(queue)

    def unwatch(self, queue: str) -> None:
        self._subscriptions.leave(queue)

    def fileno(self) -> int | None:
        return bell.fileno if (bell := self._subscriptions.bell) else None

    def refresh(self) -> None:
        if bell := self._subscriptions.bell:
            bell.silence()

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return self._options.polling_interval


def _key(claim: Claim) -> bytes | None:
    key: bytes | None = claim.handle.taken.record.key
    return key
