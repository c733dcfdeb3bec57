"""A worker that renews nothing is stalled while it is connected, and dead once it is not."""

import os
import re

import pytest

from tests.stores.redis.helpers import ACL_RIGHTS, consume, counts_of, look, put, settle_down
from tests.support.waiting import wait_until

LEASES = {"hermes-redis": "{hermes}:leases", "laravel-redis": "queues:hermes:reserved"}
each_store = pytest.mark.parametrize("scheme", list(LEASES))

APP = """
import ctypes

@app.task(name="hold", acks_late=True)
def hold(seconds):
    note("started")
    ctypes.PyDLL(None).sleep(seconds)  # Through PyDLL, a C call keeps the GIL.
    note("ended")
"""


@pytest.fixture
def pass_time(redis_client, scheme):
    def shift(seconds):
        for member in redis_client.zrange(LEASES[scheme], 0, -1):
            redis_client.zincrby(LEASES[scheme], -seconds, member)

    return shift


@pytest.fixture
def stall(redis_server, connect, scheme):
    """A consumer that holds a message, and another worker."""

    def start(**options):
        holder, other = (connect(redis_server.url(scheme), **options) for _ in range(2))
        settle_down(holder.store, "hermes")
        put(holder, "hermes")
        return holder, consume(holder.store, "hermes"), other

    return start


def recover(broker):
    broker.store.maintain(["hermes"])
    return look(broker, "hermes")


@each_store
@pytest.mark.parametrize("renewed", [False, True])
def test_a_connected_worker_keeps_its_claim_for_five_minutes_and_not_for_ever(stall, pass_time, renewed):
    _, claim, other = stall()
    if renewed:
        assert other.store.renew([claim]) == []
    pass_time(310)
    assert recover(other) == []
    pass_time(20)
    assert [each.crashes for each in recover(other)] == [1]


@pytest.mark.parametrize("scheme", ["hermes-redis"])
def test_after_a_step_of_the_servers_clock_a_worker_has_time_to_renew(stall, pass_time):
    _, _, other = stall()
    for seconds in (3600, 10):
        pass_time(seconds)
        assert recover(other) == []
    pass_time(10)
    assert [each.crashes for each in recover(other)] == [1]


@each_store
def test_a_worker_that_is_gone_loses_its_claim_with_its_lease_though_its_child_lives(stall, pass_time):
    holder, _, other = stall()
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        os.close(write_end)
        os.read(read_end, 1)
        os._exit(0)
    try:
        # As in a kill, the descriptors close with no shutdown, which would end the child's copies too.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("socket.socket.shutdown", lambda *_: None)
            holder.close()
        assert recover(other) == []
        pass_time(26)
        assert [each.crashes for each in wait_until(lambda: recover(other))] == [1]
    finally:
        os.close(write_end)
        os.close(read_end)
        os.waitpid(child, 0)


@each_store
def test_an_explicit_visibility_timeout_gives_no_grace(stall, pass_time):
    _, _, other = stall(visibility_timeout=30)
    pass_time(31)
    assert len(recover(other)) == 1


def test_a_user_that_may_not_show_its_presence_is_warned_and_works(start_redis, connect, caplog):
    rights = re.sub(r"&kombu_hermes\S+|\+pubsub\S+", "", ACL_RIGHTS).split()
    server = start_redis("--user", "jobs", "on", ">secret", *rights)
    broker = connect(f"hermes-redis://jobs:secret@127.0.0.1:{server.port}", global_keyprefix="app:")
    put(broker, "hermes")
    broker.store.watch("hermes")
    consume(broker.store, "hermes")
    with server.client() as client:
        client.zadd(
            "{app:hermes}:leases", {client.zrange("{app:hermes}:leases", 0, 0)[0]: client.time()[0] - 1}
        )
    broker.store.maintain(["hermes"])
    assert counts_of(broker, "hermes") == (1, 0, 0, 0) and "+pubsub|numsub" in caplog.text


@pytest.mark.long
@pytest.mark.timeout(240)
@each_store
def test_a_task_that_holds_the_gil_runs_once(project, redis_server, redis_client, connect, scheme):
    url = redis_server.url(scheme)
    project.write_app(APP, url, {"priorities": {100: "hermes"}})
    worker = project.worker("-Q", "hermes")
    project.client().send_task("hold", [40], queue="hermes")
    project.wait_for_notes(1)
    other = connect(url)
    worker.wait_for(lambda: recover(other) or "ended" in project.notes(), timeout=90)
    assert project.notes() == ["started", "ended"]
