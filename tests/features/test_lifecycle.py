"""What needs workers of its own."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from celery.exceptions import TaskRevokedError

from kombu_hermes.stores.values import State
from kombu_hermes.transport.routing import revokes
from tests.features.tasks import TASKS
from tests.store_fixtures import each_backend

both_stores = each_backend(only=("disk", "redis"))


@both_stores
def test_priorities_order_a_backlog_and_control_overtakes_it(project, write_app):
    app = write_app(worker_prefetch_multiplier=1)
    backlog = [app.send_task("nap") for _ in range(1000)]
    for priority in (1, 9, 5):
        app.send_task("record", [priority], priority=priority)
    worker = project.worker()
    assert project.wait_for_notes(3) == [9, 5, 1]
    assert app.control.ping([worker.name], timeout=30)
    assert sum(result.ready() for result in backlog) < 500


@both_stores
def test_workers_mingle_gossip_share_a_broadcast_and_leave_nothing(project, write_app, url, open_broker):
    source = """
    from kombu.common import Broadcast
    app.conf.task_queues = [Broadcast("all")]
    """
    app = write_app(source)
    first = project.worker(social=True)
    second = project.worker("-l", "debug", social=True)
    assert "mingle: sync with 1 nodes" in second.log
    second.wait_for_log(f"{first.name} joined the party")
    app.send_task("record", ["hello"], exchange="all", routing_key="all", declare=[])
    assert project.wait_for_notes(2) == ["hello", "hello"]
    records = open_broker(url).records
    assert len(records.all("transient")) >= 6
    app.control.shutdown()
    assert (first.wait(), second.wait()) == (0, 0)
    assert records.all("transient") == records.all("bindings:celery.pidbox") == {}


@both_stores
def test_rpc_results_and_beat(project, write_app):
    schedule = {"tick": {"task": "record", "schedule": 0.1, "args": ["tick"]}}
    app = write_app(result_backend="rpc://", beat_schedule=schedule)
    project.start(sys.executable, "-m", "celery", "-A", "app", "beat")
    project.worker()
    results = [app.send_task("add", [number, 1]) for number in range(5)]
    assert [result.get(30) for result in reversed(results)] == [5, 4, 3, 2, 1]
    with pytest.raises(KeyError):
        app.send_task("fail").get(30)
    assert project.wait_for_notes(2)[:2] == ["tick", "tick"]
    app.backend.result_consumer.stop()


@both_stores
def test_a_revoke_that_no_worker_heard_holds_for_as_long_as_the_task_waits(
    project, write_app, url, open_broker, monkeypatch
):
    monkeypatch.setattr(revokes, "GRACE_SECONDS", -1.0)  # As if its three hours were over.
    app, broker = write_app(), open_broker(url)
    result = app.send_task("record", ["ran"], countdown=30 * 86400)
    app.control.revoke([result.id, "long gone"])
    list(revokes.sweep(broker, broker.store))
    assert broker.records.all(revokes.TABLE).keys() == {result.id}
    project.worker()
    [delayed] = broker.browser.scan("celery", State.DELAYED)
    assert broker.browser.revive(delayed)
    with pytest.raises(TaskRevokedError):
        result.get(30)
    assert project.notes() == []


def test_the_example(project):
    shutil.copytree(Path(__file__).parents[2] / "examples/broker_free", project.path, dirs_exist_ok=True)
    project.worker(pool="prefork")
    assert project.python("client.py").stdout == "add: 5\nlater: 2\nchord: 90\n"
    assert sorted(os.listdir(project.path / "queues")) == [".kombu", "celery"]


@pytest.mark.parametrize("pool", ["prefork", pytest.param("gevent", marks=pytest.mark.long)])
def test_disable_prefetch_leaves_tasks_in_the_store_while_every_slot_is_busy(
    project, disk_url, open_broker, pool
):
    project.write_app(TASKS, disk_url, worker_disable_prefetch=True)
    app = project.client()
    for name in ("first", "second", "third"):
        app.send_task("hold", [name])
    worker = project.worker(pool=pool, concurrency=1)
    assert project.wait_for_notes(1) == ["first"]
    assert app.control.inspect([worker.name], timeout=30).reserved() == {worker.name: []}
    assert open_broker(disk_url).store.counts("celery").ready == 2
    project.open_gate("first")
    assert project.wait_for_notes(2) == ["first", "second"]


@pytest.mark.long
@both_stores
def test_a_worker_answers_after_the_one_whose_name_it_took_has_gone(project, write_app):
    app = write_app()
    old, new = (project.worker("-n", "same@test") for _ in range(2))
    assert old.stop() == 0
    new.wait_for(lambda: app.control.ping(["same@test"], timeout=1), timeout=30)
