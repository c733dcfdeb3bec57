"""What a worker tells operators through the store: that it lives, what it runs, and what it has done."""

import dataclasses
import logging
import os
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from celery.worker import state

from celery_hermes.monitoring import registry
from celery_hermes.monitoring.counters import MINUTES, ByType, CounterWriter, Figures
from celery_hermes.monitoring.registry import RunningTask, WorkerReport
from celery_hermes.worker.decisions import EndKind
from celery_hermes.worker.shutdown import is_stopping
from kombu_hermes.broker import Broker
from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError
from kombu_hermes.message import Message
from kombu_hermes.stores.base import Records, Store
from kombu_hermes.transport.consumer.lease_thread import LeaseThread

logger = logging.getLogger("celery_hermes")

_TICK_SECONDS = 1.0
_COUNTER_SECONDS = 5.0
_SWEEP_SECONDS = 600.0
_LONGEST_NAME = 200
_MOST_LISTED = 100
#: Endings pile up only while the store does not answer.
_MOST_ENDINGS = 200_000
#: A producer may write any time into a message, and sums must stay finite.
_LONGEST_WAIT = 10 * 365 * 86400.0


class Reporter:
    """One worker's reports. They are written by a native thread, which a long solo task does not stop."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._key = secrets.token_hex(8)  # Two workers may have one name.
        self._counters = CounterWriter(consumer.app.tasks.__contains__)
        #: For each: the type, the kind, when it fell due, when it ended, and how long it ran.
        self._endings: deque[tuple[str, EndKind, float, float, float | None]] = deque(maxlen=_MOST_ENDINGS)
        self._errors = ErrorLog()
        self._thread: LeaseThread | None = None
        self._broker: Broker | None = None
        self._opened: tuple[Broker, Store] | None = None
        self._started = self._connected = self._last_active = time.time()
        self._accepted = 0
        self._written: WorkerReport | None = None
        #: The store's clock less this machine's.
        self._clock_offset = 0.0
        self._report_at = self._count_at = self._sweep_at = 0.0

    def start(self) -> None:
        """Call this for each new connection, before its first message."""
        broker = self._consumer.connection.transport.broker
        self._connected = time.time()
        if broker.store.records is not None:
            self._broker = broker
            self._thread = self._thread or LeaseThread(self._tick, _TICK_SECONDS, self._finish)

    def count(self, message: Message, kind: EndKind, seconds: float | None = None) -> None:
        """Safe from any thread. It does no I/O, and never raises."""
        if self._thread:
            due = max(message.created, message.execute_at or 0)
            self._endings.append((message.type[:_LONGEST_NAME], kind, due, time.time(), seconds))

    def note_active(self) -> None:
        """A delivery has ended. The forwarder's work is no such sign, as it goes on in a wedged worker."""
        self._last_active = time.time()

    def close(self) -> None:
        """Call this after the last ending, while the connection is still open."""
        thread, self._thread = self._thread, None
        if thread:
            thread.stop()

    # The rest runs in the thread.

    def _tick(self) -> None:
        self._gather_endings()
        self._attempt(self._write_report)
        if time.monotonic() >= self._count_at:
            self._attempt(self._write_counters)
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
            self._attempt(lambda records: registry.forget_lost(records, records.now()))

    def _finish(self) -> None:
        self._gather_endings()
        self._attempt(lambda records: registry.remove_report(records, self._key))
        self._attempt(self._counters.write)
        if self._opened:
            self._opened[1].close()

    def _attempt(self, write: Callable[[Records], None]) -> None:
        try:
            if records := self._records():
                write(records)
        except StoreError as error:
            self._errors.log(error)
        except Exception:
            logger.exception("The worker could not write its report, and carries on")

    def _records(self) -> Records | None:
        """Through a store of the thread's own, which follows the worker when it fails over."""
        broker = self._broker
        if broker and (self._opened is None or self._opened[0].url != broker.url):
            if self._opened:
                self._opened[1].close()
            self._opened, self._written = (broker, broker.open_store()), None
        return self._opened[1].records if self._opened else None

    def _gather_endings(self) -> None:
        minutes: defaultdict[float, ByType] = defaultdict(dict)
        for _ in range(len(self._endings)):
            type, kind, due, ended, seconds = self._endings.popleft()
            counts = minutes[(ended + self._clock_offset) // MINUTES.seconds]
            figures = counts.get(type) or counts.setdefault(type, defaultdict(int))
            _note(figures, kind, ended - (seconds or 0) - due, seconds)
        for minute, counts in minutes.items():
            self._counters.add(minute * MINUTES.seconds, counts)

    def _write_counters(self, records: Records) -> None:
        self._count_at = time.monotonic() + _COUNTER_SECONDS
        self._counters.write(records)

    def _write_report(self, records: Records) -> None:
        report = self._observe()
        # Ticks come a little late, so half of one is allowed for.
        if report != self._written or time.monotonic() >= self._report_at - _TICK_SECONDS / 2:
            now = records.now()
            self._clock_offset = offset = now - time.time()
            by_store_clock = dataclasses.replace(
                report,
                running=[{**each, "since": each["since"] + offset} for each in report.running],
                started=report.started + offset,
                last_active=report.last_active + offset,
                last_seen=now,
            )
            registry.write_report(records, self._key, by_store_clock)
            self._written, self._report_at = report, time.monotonic() + registry.REPORT_SECONDS

    def _observe(self) -> WorkerReport:
        consumer, now = self._consumer, time.time()
        # Copying a dict's values is atomic, where walking Celery's set of active requests is not.
        active = [each for each in list(state.requests.values()) if each in state.active_requests]
        active.sort(key=lambda request: request.time_start or now)
        task_consumer = consumer.task_consumer
        queues = [each.name for each in task_consumer.queues] if task_consumer else []
        has_begun = now - self._connected > _TICK_SECONDS
        is_paused = bool(has_begun and queues and not any(map(task_consumer.consuming_from, queues)))
        awaits_rate_limit = any(each and each.contents for each in list(consumer.task_buckets.values()))
        if is_paused or awaits_rate_limit or self._accepted != state.all_total_count[0]:
            self._accepted, self._last_active = state.all_total_count[0], now
        return WorkerReport(
            name=consumer.hostname,
            pid=os.getpid(),
            queues=queues,
            processes=consumer.pool.num_processes or 1,
            busy=len(active),
            running=[_running(request, now) for request in active[:_MOST_LISTED]],
            started=self._started,
            last_active=self._last_active,
            is_paused=is_paused,
            is_stopping=is_stopping(),
        )


def _note(figures: Figures, kind: EndKind, wait: float, seconds: float | None) -> None:
    name = kind.value
    figures[name] += 1
    if not name.startswith("shadow_"):  # The real message's wait was counted when it was forwarded.
        wait = min(max(wait, 0), _LONGEST_WAIT)
        figures["waits"] += 1
        figures["wait_seconds"] += wait
        figures["longest_wait"] = max(figures["longest_wait"], wait)
    if seconds is not None:
        figures["runs"] += 1
        figures["run_seconds"] += seconds
        figures["longest_run"] = max(figures["longest_run"], seconds)


def _running(request: Any, now: float) -> RunningTask:
    return {
        "id": str(request.id)[:_LONGEST_NAME],
        "type": request.type[:_LONGEST_NAME],
        "queue": getattr(request.message, "queue", ""),
        "since": request.time_start or now,
    }
