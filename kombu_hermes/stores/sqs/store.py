"""The Store protocol on SQS."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence

from kombu_hermes.errors import HermesError, NotSupported
from kombu_hermes.options import Options
from kombu_hermes.stores.base import ShutdownSignal, Store
from kombu_hermes.stores.bell import Bell
from kombu_hermes.stores.sqs import batches, expiry, limits, purging
from kombu_hermes.stores.sqs.client import AccessDenied, QueueMissing, SqsClient
from kombu_hermes.stores.sqs.messages import Messages, send_request
from kombu_hermes.stores.sqs.options import SqsOptions
from kombu_hermes.stores.sqs.poller import SqsPoller
from kombu_hermes.stores.sqs.queues import Queues
from kombu_hermes.stores.values import Capabilities, Claim, Copy, Counts, Failure, Item

_COUNTERS = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "Delayed", "NotVisible")]


class SqsStore(Store):
    """Queues on SQS. A move is a send and then a delete, so a crash can repeat a message."""

    options_class = SqsOptions
    capabilities = Capabilities(
        fails_to_queue=True,
        has_lanes=False,
        counts_note="These are SQS's estimates, which can lag by a minute. It tells no ages.",
    )
    batch_size = limits.MAX_BATCH

    def __init__(self, url: str, options: Options) -> None:
        assert isinstance(options, SqsOptions)
        self._options = options
        self._client = SqsClient(url, options)
        self._queues = Queues(self._client, options)
        self._messages = Messages(self._queues, options)
        self._pollers: dict[str, SqsPoller] = {}
        self._stopping: list[SqsPoller] = []
        self._bell: Bell | None = None
        self._watcher_pid: int | None = None
        for queue in options.shared_queues():
            self._queues.name(queue)

    def shutdown_signal(self, name: str | None) -> ShutdownSignal:
        raise NotSupported("hermes-sqs:// has no place for the shutdown signal. Give the path of a file")

    def connect(self) -> None:
        """Any answer will do that shows the credentials to be good: their rights may be narrow."""
        name = self._queues.name(next(iter(self._options.shared_queues()), "hermes"))
        with contextlib.suppress(AccessDenied, QueueMissing):
            self._client.call("get_queue_url", name, QueueName=name)

    def close(self) -> None:
        """Waits for the polls under way: SQS would hand messages to one that was abandoned."""
        if self._bell and self._watcher_pid == os.getpid():
            for queue in list(self._pollers):
                self.unwatch(queue)
            deadline = time.monotonic() + self._options.wait_time_seconds + 5
            while self._stopping:
                self._stopping.pop().thread.join(max(0, deadline - time.monotonic()))
            self._bell.close()
            self._bell = None
        self._messages.flush()
        self._client.close()

    # Queues

    def declare(self, queue: str) -> None:
        self._queues.ensure(self._queues.name(queue))

    def exists(self, queue: str) -> bool:
        name = self._queues.name(queue)
        if self._queues.find(name) is None:
            self._queues.check_missing(name, strictly=False)
            return False
        return True

    def queues(self) -> list[str]:
        return self._queues.all()

    def counts(self, queue: str) -> Counts:
        """SQS's own estimates, which can lag by a minute."""
        ready, delayed, in_flight = self._count(self._queues.name(queue))
        return Counts(ready, delayed, in_flight, failed=sum(self._count(self._queues.failed_name(queue))))

    def _count(self, name: str) -> list[int]:
        response = self._queues.call_if_found("get_queue_attributes", name, AttributeNames=_COUNTERS)
        return [int(response.get("Attributes", {}).get(counter, 0)) for counter in _COUNTERS]

    def purge(self, queue: str) -> int:
        """SQS's purge takes the messages in flight too, and may take any sent in the next minute."""
        name = self._queues.name(queue)
        ready, delayed, _ = self._count(name)
        return purging.purge(self._queues, name, ready + delayed)

    def delete(self, queue: str) -> None:
        self._queues.delete(self._queues.name(queue))
        self._queues.delete(self._queues.failed_name(queue))

    def expire_failed(self, queue: str) -> Iterator[None]:
        """With the default ``keep_failed``, the failed queue's own retention does this."""
        if 0 < self._options.keep_failed < limits.MAX_RETENTION:
            yield from expiry.expire_failed(self._queues, self._queues.failed_name(queue))

    # Producing

    def put(self, queue: str, item: Item) -> None:
        self._messages.send(self._queues.name(queue), item.body, _delay_of(item))

    def put_many(self, entries: Sequence[tuple[str, Item]], on_stored: Callable[[int], None]) -> None:
        requests = (
            (self._queues.name(queue), send_request(item.body, _delay_of(item))) for queue, item in entries
        )
        batches.send_all(self._queues, requests, on_stored)

    def put_failed(self, queue: str, item: Item, failure: Failure) -> None:
        self._messages.send_failed(queue, item.body, failure)

    # Consuming

    def claim(self, queues: Sequence[str], limit: int, *, fresh: bool = False) -> list[Claim]:
        claims: list[Claim] = []
        for queue in queues:
            poller = self._pollers.get(queue)
            try:
                if poller:
                    claims += poller.take(limit - len(claims))
                if (fresh or not poller) and len(claims) < limit:
                    claims += self._messages.receive(queue, limit - len(claims), wait=0)
            except HermesError:
                if not claims:
                    raise
                break  # What was taken must reach the consumer. A lasting error comes again.
            if len(claims) == limit or (poller and not fresh and not poller.dry):
                break
        return claims

    def ack(self, claim: Claim) -> None:
        """Returns at once. The delete follows in a batch, and a crash before it means another delivery."""
        if not claim.handle.settled:
            self._messages.delete(claim)

    def release(self, claim: Claim, *, crashed: bool = False) -> None:
        """Not atomic: a crash in the middle leaves two copies."""
        self._messages.requeue(claim, claim.crashes + crashed, redelivered=True)

    def fail(self, claim: Claim, failure: Failure) -> None:
        """A crash in the middle leaves the message in both queues."""
        if not claim.handle.settled:
            self._messages.send_failed(claim.queue, claim.body, failure)
            self._messages.delete(claim)

    def forward(self, claim: Claim, queue: str) -> None:
        """A crash in the middle leaves the message in both queues."""
        if not claim.handle.settled:
            self._messages.send(self._queues.name(queue), claim.body, delay=0)
            self._messages.delete(claim)

    def replace(self, claim: Claim, copies: Sequence[Copy]) -> None:
        """SQS cannot say whether a claim is still held, so the time of its lease decides."""
        if claim.handle.settled or claim.handle.lapsed:
            return
        for each in copies:
            if each.failure:
                self.put_failed(claim.queue, each.item, each.failure)
            else:
                self.put(claim.queue, each.item)
        self._messages.delete(claim)

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        return self._messages.renew(claims)

    def maintain(self, queues: Sequence[str]) -> None:
        """SQS returns lapsed claims by itself."""

    # Waking

    def watch(self, queue: str) -> None:
        self._queues.name(queue)
        if self._bell is None:
            self._bell, self._watcher_pid = Bell(), os.getpid()
        if queue not in self._pollers:
            self._pollers[queue] = SqsPoller(queue, self._messages, self._options, self._bell)

    def unwatch(self, queue: str) -> None:
        if self._watcher_pid == os.getpid() and (poller := self._pollers.pop(queue, None)):
            poller.stop()
            self._stopping = [poller, *(each for each in self._stopping if each.thread.is_alive())]

    def fileno(self) -> int | None:
        return self._bell.fileno if self._bell else None

    def refresh(self) -> None:
        if self._bell:
            self._bell.silence()

    def idle_seconds(self, queues: Sequence[str]) -> float:
        return self._options.polling_interval


def _delay_of(item: Item) -> float | None:
    return None if item.execute_at is None else item.execute_at - time.time()
