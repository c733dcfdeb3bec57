"""A store in use for months does not grow, however its users end."""

import sys

import pytest

from celery_hermes.monitoring import counters, registry
from tests.store_fixtures import each_backend

CLIENT = """
from app import app
assert app.control.ping(limit=1, timeout=30)
assert app.send_task("add", [1, 2]).get(30) == 3
"""
WAITING_CLIENT = """
from app import app, note
result = app.send_task("add", [1, 2], queue="unattended")
note("waiting")
result.get()
"""


@pytest.fixture
def contents(request, backend, directory, url, open_broker):
    """The names of all that the broker holds, but for the counters and lost workers, which stay a while.

    The sixteen locks on disk are left out too: each is made when a key first falls to it, and stays.
    """
    records = open_broker(url).records

    def names():
        for key in records.all(counters.TABLE):
            records.delete(counters.TABLE, key)
        registry.forget_lost(records, records.now() + 3600)
        if backend.name == "disk":
            paths = set(directory.rglob("*")) - set(directory.glob(".kombu/locks/[0-9a-f]"))
            return {str(path.relative_to(directory)) for path in paths}
        client = request.getfixturevalue("redis_client")
        keys = client.keys()
        hashes = [key for key in keys if client.type(key) == b"hash"]
        return {*keys, *((key, field) for key in hashes for field in client.hkeys(key))}

    return names


def start_and_use(project):
    worker = project.worker("-E", "-Q", "celery,unattended")
    assert project.python("-c", CLIENT).stderr == ""
    return worker


@pytest.mark.long
@each_backend(only=("disk", "redis"))
def test_what_killed_workers_monitors_and_clients_held_is_collected(
    project, write_app, url, open_broker, contents
):
    write_app(result_backend="rpc://", result_expires=5, control_queue_expires=5, event_queue_expires=5)
    assert start_and_use(project).stop() == 0
    before, records = contents(), open_broker(url).records

    worker = project.worker("-E", pool="prefork", social=True)
    monitor = project.start(sys.executable, "-m", "celery", "-A", "app", "events", "--dump")
    client = project.start(sys.executable, "-c", WAITING_CLIENT)
    monitor.wait_for_log("heartbeat")
    project.wait_for_notes(1)
    orphans = records.all("transient").keys()
    assert len(orphans) >= 4  # Control, gossip, the monitor's events and the client's replies.
    for process in (worker, monitor, client):
        process.kill()

    worker = start_and_use(project)  # It also answers the client that is gone.
    project.wait_until(lambda: orphans.isdisjoint(records.all("transient")), timeout=60)
    assert worker.stop() == 0
    assert contents() <= before


@each_backend(only=("disk", "redis"))
def test_workers_and_clients_that_end_well_leave_nothing(project, write_app, contents):
    write_app(result_backend="rpc://")
    assert start_and_use(project).stop() == 0
    before = contents()
    assert start_and_use(project).stop() == 0
    assert contents() == before
