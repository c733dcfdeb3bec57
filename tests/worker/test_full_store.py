"""What Celery writes for a task that has run, while the store has no room."""

import contextlib
import time

import pytest
from celery import chain, chord

from tests.store_fixtures.redis import RedisServer
from tests.support.small_disk import SmallDisk

APP = """
@app.task(name="first")
def first(number):
    note(["first", number])
    gate("full")
    note(["returned", number])
    return number

@app.task(name="then")
def then(value):
    return ["then", value]

@app.task(name="again", bind=True)
def again(self, number):
    note(["again", number, self.request.retries])
    if not self.request.retries:
        gate("full")
        raise self.retry(countdown=0)
    return number

@app.task(name="swap", bind=True)
def swap(self):
    note("swap")
    gate("full")
    return self.replace(then.s("swapped"))

@app.task(name="sender")
def sender():
    note("sender")
    gate("full")
    try:
        then.delay(1)
    except Exception:
        note("refused")
"""


class FullDisk(contextlib.ExitStack):
    def __init__(self, path):
        super().__init__()
        disk = self.enter_context(SmallDisk(path / "small"))
        self.broker = self.backend = f"hermes://{disk.path}/hermes"
        self.fill, self.empty = disk.fill, disk.empty


class FullRedis(contextlib.ExitStack):
    def __init__(self, path):
        super().__init__()
        server = self.enter_context(RedisServer(path / "redis"))
        self.broker, self.backend = server.url(), server.url("redis")
        client = self.enter_context(server.client())
        self.fill = lambda: client.config_set("maxmemory", 1)
        self.empty = lambda: client.config_set("maxmemory", 0)


@pytest.fixture(params=[FullDisk, FullRedis], ids=["disk", "redis"])
def store(request, tmp_path):
    with request.param(tmp_path) as store:
        yield store


@pytest.fixture(params=[True, False], ids=["late", "early"])
def client(request, project, store):
    project.write_app(
        APP,
        store.broker,
        result_backend=store.backend,
        task_acks_late=request.param,
        task_reject_on_worker_lost=True,
        worker_prefetch_multiplier=1,
    )
    return project.client()


def finish_while_full(project, store, running):
    project.wait_for_notes(running)
    store.fill()
    project.open_gate("full")
    # Acks make room on a disk, so it is filled again. Celery's own retries give up within this time.
    until = time.monotonic() + 4
    while time.monotonic() < until:
        store.fill()
        time.sleep(0.05)
    store.empty()


@pytest.mark.smoke
def test_a_chain_a_chord_and_a_replacement_go_on_once_there_is_room(project, store, client):
    first, then = (lambda number: client.signature("first", [number])), client.signature("then")
    project.worker(pool="prefork", concurrency=4)
    linked = chain(first(0), then.clone(), app=client)()
    joined = chord([first(1), first(2)], then.clone(), app=client)()
    swapped = client.send_task("swap")

    finish_while_full(project, store, running=4)

    assert linked.get(30) == ["then", 0]
    assert joined.get(30) == ["then", [1, 2]]
    assert swapped.get(30) == ["then", "swapped"]
    assert len(project.notes()) == 7


def test_retries_happen_and_the_worker_carries_on(project, store, client):
    project.worker(pool="prefork")
    results = [client.send_task("again", [number]) for number in range(2)]

    finish_while_full(project, store, running=2)

    assert [each.get(30) for each in results] == [0, 1]
    assert client.send_task("then", ["later"]).get(30) == ["then", "later"]
    assert len(project.notes()) == 4


@pytest.mark.parametrize("client", [True], indirect=True)
def test_a_send_by_the_tasks_own_code_still_raises(project, store, client):
    project.worker(pool="prefork")
    client.send_task("sender")
    project.wait_for_notes(1)
    store.fill()
    project.open_gate("full")

    assert project.wait_for_notes(2) == ["sender", "refused"]


@pytest.mark.parametrize("client", [True], indirect=True)
def test_a_warm_shutdown_stops_waiting_and_gives_the_task_back(project, store, client):
    worker = project.worker(pool="prefork")
    result = chain(client.signature("first", [0]), client.signature("then"), app=client)()
    project.wait_for_notes(1)
    store.fill()
    project.open_gate("full")
    project.wait_for_notes(2)

    assert worker.stop() == 0

    store.empty()
    project.worker()
    assert result.get(30) == ["then", 0]


@pytest.mark.smoke
def test_a_chord_goes_on_although_redis_fills_just_as_its_parts_are_joined(project, tmp_path):
    pause_before_joining = """
from celery.result import GroupResult
restore = GroupResult.restore
GroupResult.restore = lambda *args, **kwargs: (note("joining"), gate("join"), restore(*args, **kwargs))[-1]
"""
    with FullRedis(tmp_path) as store:
        project.write_app(APP + pause_before_joining, store.broker, result_backend=store.backend)
        client = project.client()
        result = chord([client.signature("then", [1])], client.signature("then"), app=client)()
        worker = project.worker()
        project.wait_for_notes(1)

        store.fill()
        project.open_gate("join")
        # Redis 7 refuses the reading of the parts. Redis 8 allows it, and refuses the body.
        worker.wait_for(lambda: "OutOfMemory" in worker.log or "is out of memory" in worker.log)
        store.empty()

        assert result.get(timeout=30) == ["then", [["then", 1]]]
