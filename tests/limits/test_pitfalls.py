"""What went wrong for the users of other job queues."""

import os
import signal
import time

import pytest

from celery_hermes.limits import unique
from celery_hermes.limits.slots import Holder, SlotKey, SlotTable
from kombu_hermes import Message
from kombu_hermes.stores.values import State
from tests.limits.test_concurrency import SYNC, started, wait_for_blocked
from tests.store_fixtures import each_backend

on_disk = each_backend("lines", only=("disk",))
KEY = SlotKey("a" * 32, "sync", "", 1, "rule")


@each_backend("lines")
def test_a_holder_that_was_wrongly_thought_dead_does_not_free_its_successors_slot(broker):
    store, table = broker.store, SlotTable(broker.records, broker.store.lines)

    def take():
        [claim] = store.claim(["private"], 1, fresh=True)
        holder = Holder("private", store.lines.mark(claim), "id", "sync", 0)
        return claim, holder.mark, table.take(KEY, holder, 1.0, checks_holders=True)

    store.put("private", broker.pack("private", Message("sync")))
    claim, lost_mark, _ = take()
    store.release(claim, crashed=True)
    assert take()[2]
    for _ in range(2):
        table.leave(KEY, lost_mark, 1.0)
    store.put("private", broker.pack("private", Message("sync")))
    assert not take()[2]


@each_backend("lines", only=("disk", "redis", "laravel"), quick=("redis",))
def test_a_slot_outlasts_the_lease_and_passes_on_after_a_forced_stop(project, write_app, broker):
    write_app(SYNC.format(limit=1), {"visibility_timeout": 2})
    client = project.client()
    holder = project.worker(pool="prefork")
    for number in range(3):
        client.send_task("sync", ["a", number, "go"])
    wait_for_blocked(project, broker, 2)
    since = time.monotonic()
    project.worker(pool="threads")
    time.sleep(max(since + 3 - time.monotonic(), 0))
    assert started(project, "a") == [0]
    holder.send(signal.SIGQUIT)
    project.wait_for_notes(2)
    holder.wait()
    project.open_gate("go")
    project.wait_for_notes(7)
    assert [each[0::2] for each in project.notes()][1:] == [
        [s, n] for n in range(3) for s in ("start", "end")
    ]


@each_backend("lines", only=("disk", "redis"), quick=("disk",))
def test_a_line_in_a_queue_that_nobody_reads_does_not_hold_its_key_up(project, write_app, broker):
    write_app(SYNC.format(limit=1))
    client = project.client()
    project.worker("-Q", "celery,paused", pool="threads")
    client.send_task("sync", ["a", "holder", "go"])
    project.wait_for_notes(1)
    for _ in range(30):
        client.send_task("sync", ["a", "paused"], queue="paused")
    wait_for_blocked(project, broker, 30, "paused")
    client.control.cancel_consumer("paused", reply=True, limit=1, timeout=20)
    client.send_task("sync", ["a", "delayed"], countdown=3600)
    for number in range(1, 31):
        client.send_task("sync", ["a", number])
    wait_for_blocked(project, broker, 30)
    project.open_gate("go")
    project.wait_until(lambda: len(started(project, "a")) == 31, timeout=20)
    client.control.add_consumer("paused")
    project.wait_until(lambda: len(started(project, "a")) == 61)
    project.wait_until(lambda: not broker.records.all("slots"))


@each_backend("lines")
def test_a_queue_whose_woken_message_was_cancelled_gets_its_turn_again(broker, monkeypatch):
    store, table = broker.store, SlotTable(broker.records, broker.store.lines)

    def arrive(queue, order):
        [claim] = store.claim([queue], 1, fresh=True)
        mark = store.lines.mark(claim)
        if not (
            is_taken := table.take(KEY, Holder(queue, mark, "id", "sync", 0), order, checks_holders=False)
        ):
            store.lines.block(claim, KEY.line, order)
        return is_taken and mark

    marks = []
    for order, queue in enumerate(["private", "private", "private", "default", "default"], 1):
        store.put(queue, broker.pack(queue, Message("sync")))
        marks.append(arrive(queue, order))
    table.leave(KEY, marks[0], 1)
    assert all(map(broker.browser.remove, list(broker.browser.scan("private", State.READY))))
    later = broker.records.now() + 3
    monkeypatch.setattr(type(broker.records), "now", lambda self: later)
    table.tidy(KEY)
    mark = arrive("default", 4)
    assert mark and not arrive("private", 3)
    table.leave(KEY, mark, 4)
    assert arrive("private", 3)


@each_backend("lines", only=("disk", "redis", "laravel"), quick=("disk",))
@pytest.mark.parametrize("kills", [0, pytest.param(1, marks=pytest.mark.long)])
def test_a_retry_and_a_rescue_neither_collide_with_a_newer_duplicate_nor_free_its_key(
    project, write_app, run, broker, kills
):
    write_app("""
        @limited(Unique(key="{report}", until="start"), name="rebuild", bind=True, reject_on_worker_lost=True)
        def rebuild(self, report):
            note([self.request.retries, os.getpid()])
            gate("go")
            if not self.request.retries:
                raise self.retry(countdown=0)
    """, worker_lost_wait=0.1)  # fmt: skip
    project.worker(pool="prefork")
    run("rebuild.delay('sales')")
    [(_, pid)] = project.wait_for_notes(1)
    newer = run("print(rebuild.apply_async(['sales'], countdown=3600).id)")
    if kills:
        os.kill(pid, signal.SIGKILL)
        project.wait_for_notes(2)
    project.open_gate("go")
    assert [retries for retries, _ in project.wait_for_notes(2 + kills)] == [0] * kills + [0, 1]
    project.wait_until(lambda: not broker.store.counts("celery").in_flight)
    assert run("print(rebuild.delay('sales').id)") == newer


@each_backend("lines", only=("disk", "redis", "laravel"), quick=("redis",))
@pytest.mark.parametrize("action", ["retry", pytest.param("die", marks=pytest.mark.long)])
def test_a_key_is_kept_through_a_retry_and_does_not_outlive_a_killed_task(
    project, write_app, run, broker, action
):
    write_app("""
        @limited(Unique(), name="rebuild", bind=True)
        def rebuild(self, action):
            if action == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            raise self.retry(countdown=3600)
    """, worker_lost_wait=0.1)  # fmt: skip
    send = f"print(rebuild.delay({action!r}).id)"
    first = run(send)
    project.worker(pool="prefork")
    project.wait_until(lambda: (counts := broker.store.counts("celery")).delayed or counts.failed)
    assert (run(send) == first) == (action == "retry")


@on_disk
def test_a_send_that_fails_leaves_no_key_and_a_key_with_no_message_is_swept(broker, monkeypatch):
    with pytest.raises(ZeroDivisionError):
        unique.send_once(broker, "key", "id", "celery", None, lambda: 1 / 0)
    assert broker.records.all(unique.TABLE) == {}

    for id in ("taken by PHP", "waiting"):
        unique.send_once(broker, id, id, "celery", None, list)
    broker.store.put("celery", broker.pack("celery", Message("job", id="waiting")))
    monkeypatch.setattr(unique, "_SWEEP_AFTER_SECONDS", -1)
    unique.sweep(broker)
    assert list(broker.records.all(unique.TABLE)) == ["waiting"]


@each_backend(only=("laravel",))
def test_a_job_from_laravel_spends_no_attempt_and_no_delivery_while_it_waits(
    project, write_app, broker, laravel
):
    laravel.run("foreach (range(0, 5) as $n) dispatch((new Work(\"$n\"))->with(['tries' => 1]));")
    source = r"""
        @Hermes(app).handler(r"App\Jobs\Work", limits=[Concurrency(1), Rate("10/s")])
        def work(message):
            note([message.payload["open"], message.retries, time.time()])
            gate("go")
    """
    write_app(source, {"max_deliveries": 1})
    project.worker(pool="threads")
    project.wait_for_notes(1)
    wait_for_blocked(project, broker, 5, "default")
    project.open_gate("go")
    notes = project.wait_for_notes(6)
    assert sorted(each[:2] for each in notes) == [[str(number), 0] for number in range(6)]
    assert notes[-1][2] - notes[1][2] > 0.25
    assert list(broker.browser.scan("default", State.FAILED)) == []
