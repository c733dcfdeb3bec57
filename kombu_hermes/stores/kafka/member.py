"""One member of a consumer group, subscribed to one topic."""

import functools
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kombu_hermes import native
from kombu_hermes.errors import StoreError
from kombu_hermes.stores.kafka.clients import TIMEOUT_SECONDS, KafkaClient, logger
from kombu_hermes.stores.kafka.options import KafkaOptions
from kombu_hermes.stores.kafka.progress import Progress, Record

_MOST_POLLED = 500
_LONGEST_HANDOVER_SECONDS = 5.0


@dataclass(slots=True)
class _Partition:
    """A partition that is assigned to this member, or was until the rebalance that is under way."""

    progress: Progress | None = None
    is_assigned: bool = True
    is_open: bool = False  # It is assigned, and ``progress`` agrees with what the group has committed.
    is_paused: bool = False
    read_to: int = 0
    committed: tuple[int, str] | None = None


@dataclass(slots=True)
class Taken:
    """A record that was handed out."""

    partition: int
    progress: Progress
    record: Record
    crashes: int
    was_out: bool
    is_settled: bool = False


class Member:
    """One thread polls, commits and closes. Any thread may call the other methods, which do no I/O."""

    def __init__(self, client: KafkaClient, topic: str, options: KafkaOptions) -> None:
        self._client = client
        self._topic = topic
        self._window = options.max_uncommitted
        self._handover_seconds = min(_LONGEST_HANDOVER_SECONDS, options.visibility_timeout / 5)
        self._name = uuid.uuid4().hex[:12]
        self._lock = native.lock()
        self._partitions: dict[int, _Partition] = {}
        self._unprocessed: Any = None
        self._turn = 0
        self.has_joined = False
        on_lost = functools.partial(self._on_revoke, is_lost=True)
        client.api.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=on_lost)

    # Talking to Kafka

    def poll(self, seconds: float) -> bool:
        """Read what has come, and say whether anything had. A full partition is paused, not left unpolled."""
        with self._client.translating(self._topic):
            self._pace()
            for count in range(_MOST_POLLED):
                if self._unprocessed is None:
                    self._unprocessed = self._client.api.poll(0 if count else seconds)
                if self._unprocessed is None:
                    return count > 0
                self._process(self._unprocessed)
        return True

    def _process(self, message: Any) -> None:
        error, partition = message.error(), self._partitions.get(message.partition())
        if error is None and partition and partition.is_assigned and not partition.is_open:
            self._open(message.partition(), partition, message.offset())  # If it raises, we come back here.
        self._unprocessed = None
        if error is not None and error.name() != "_PARTITION_EOF":
            raise self._client.translate(error, self._topic)
        if partition is None:
            return
        if error is not None:
            partition.read_to = max(partition.read_to, message.offset())
        elif partition.is_open and partition.progress:
            record = Record(
                message.offset(), message.key(), message.value() or b"", dict(message.headers() or ())
            )
            with self._lock:
                if record.offset < partition.read_to:  # The log was cut back, and its offsets are used anew.
                    partition.progress = Progress(record.offset)
                partition.progress.add(record)
                partition.read_to = record.offset + 1
            if partition.progress.fullness >= 1:
                self._pace()

    def _open(self, number: int, partition: _Partition, first_offset: int) -> None:
        [found] = self._client.api.committed([self._named(number)], timeout=TIMEOUT_SECONDS)
        if found.error is not None:
            raise self._client.translate(found.error, self._topic)
        offset = found.offset if found.offset >= 0 else first_offset
        progress = Progress(offset, found.metadata)
        with self._lock:
            # If the last note is ours, nobody had the partition meanwhile, and what runs here still counts.
            if partition.progress is None or progress.writer != self._name:
                partition.progress = progress
            partition.is_open, partition.read_to, partition.committed = True, offset, None

    def _pace(self) -> None:
        for number, each in self._partitions.items():
            fullness = each.progress.fullness if each.progress else 0
            if fullness < 0.5 if each.is_paused else fullness >= 1:
                (self._client.api.resume if each.is_paused else self._client.api.pause)([self._named(number)])
                each.is_paused = not each.is_paused

    def commit(self, leaving: Mapping[int, _Partition] | None = None) -> None:
        """Commit what has changed. Raises StoreUnavailable during a rebalance."""
        with self._client.translating(self._topic):
            with self._lock:
                partitions = leaving or {n: each for n, each in self._partitions.items() if each.is_open}
                positions = {
                    number: each.progress.position(self._name, leaving=bool(leaving))
                    for number, each in partitions.items()
                    if each.progress
                }
            changed = [self._named(n, *at) for n, at in positions.items() if at != partitions[n].committed]
            for each in changed:  # A commit that seems to fail may still have been stored.
                partitions[each.partition].committed = None
            for each in self._client.api.commit(offsets=changed, asynchronous=False) if changed else ():
                if each.error is not None:
                    raise self._client.translate(each.error, self._topic)
                partitions[each.partition].committed = positions[each.partition]

    def _on_assign(self, _: Any, assigned: list[Any]) -> None:
        with self._lock:
            for each in assigned:
                self._partitions.setdefault(each.partition, _Partition()).is_assigned = True
            self._partitions = {n: each for n, each in self._partitions.items() if each.is_assigned}
        self.has_joined = True

    def _on_revoke(self, _: Any, revoked: list[Any], is_lost: bool = False) -> None:
        """Short tasks get a moment to end, since the partition's next owner would run them again."""
        self.has_joined = False
        gone = {each.partition: self._partitions.get(each.partition, _Partition()) for each in revoked}
        leaving = {number: each for number, each in gone.items() if each.is_open and not is_lost}
        with self._lock:
            for each in gone.values():
                each.is_assigned, each.is_open, each.read_to = False, False, 0
                if each.progress:
                    each.progress.forget_read_ahead()
        self._pace()  # A pause would outlast the assignment.
        deadline = time.monotonic() + self._handover_seconds
        while leaving and self.holds_any() and time.monotonic() < deadline:
            native.original("time", "sleep")(0.01)
        if leaving:
            try:
                self.commit(leaving)
            except StoreError as error:  # If this raised, librdkafka would not go on with the rebalance.
                logger.warning("Some finished records of %r may come again: %s", self._topic, error)

    def close(self) -> None:
        """Leave the group. librdkafka revokes the partitions first, and that commits them."""
        self._handover_seconds = 0
        with self._client.translating(self._topic):
            self._client.api.close()

    def _named(self, number: int, *position: Any) -> Any:
        return self._client.partition(self._topic, number, *position)

    # Handing out

    def take(self, limit: int, is_due: Callable[[Record], bool] = lambda _: True) -> list[Taken]:
        """The partitions take turns."""
        taken: list[Taken] = []
        with self._lock:
            sources = [
                (n, each.progress) for n, each in self._partitions.items() if each.is_open and each.progress
            ]
            while sources and len(taken) < limit:
                self._turn += 1
                number, progress = source = sources[self._turn % len(sources)]
                if found := progress.take(self._window, is_due):
                    taken.append(Taken(number, progress, *found))
                else:
                    sources.remove(source)
        return taken

    def is_lost(self, taken: Taken) -> bool:
        """Whether its partition has gone to another member."""
        partition = self._partitions.get(taken.partition)
        return partition is None or partition.progress is not taken.progress

    def settle(self, taken: Taken, *, finished: bool, crashed: bool = False) -> None:
        with self._lock:
            if not taken.is_settled:
                taken.is_settled = True
                if finished:
                    taken.progress.finish(taken.record)
                else:
                    taken.progress.give_back(taken.record, crashed)

    def holds_any(self) -> bool:
        return any(each.progress and each.progress.held for each in list(self._partitions.values()))

    def has_read(self, ends: Mapping[int, int]) -> bool:
        """Whether each of its partitions is read up to the given offset, or as far ahead as is allowed."""
        return self.has_joined and all(
            each.is_paused or each.read_to >= ends.get(n, 0) for n, each in list(self._partitions.items())
        )
