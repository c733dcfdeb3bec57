import re

import pytest

from tests.store_fixtures import each_backend

POOLS = ["prefork", "solo", "threads", "gevent", "eventlet"]
#: Nothing but a wake-up gets the worker through its tasks in time: it polls once in 1,000 s, and Celery's own
#: loop turns once in 1 or 2 s.
TASKS = 100


@each_backend(only=("disk", "redis"))
@pytest.mark.parametrize("pool", POOLS)
def test_late_acks_with_a_prefetch_of_1_never_stall(project, write_app, url, open_broker, pool):
    app = write_app(worker_prefetch_multiplier=1, broker_transport_options={"polling_interval": 1000})
    worker = project.worker("-E", pool=pool, concurrency=1)
    app.ResultSet([app.send_task("nap") for _ in range(TASKS)]).get(40)
    assert app.send_task("fan_out", [3]).get(30) == 6
    assert app.send_task("route", [1]).get(30) == [1, "celery", 0]
    assert app.control.ping([worker.name], timeout=30)
    app.control.shutdown()
    assert worker.wait() == 0
    assert not re.search("Traceback|ERROR/", worker.log), worker.log
    counts = open_broker(url).store.counts("celery")
    assert (counts.ready, counts.in_flight, counts.failed) == (0, 0, 0)


@pytest.mark.smoke
@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_the_oldest_celery_does_not_stall_either(project, disk_url, pool):
    source = """
    @app.task(name="nap", acks_late=True)
    def nap():
        time.sleep(0.005)
    """
    project.write_app(source, disk_url, result_backend=disk_url, worker_prefetch_multiplier=1)
    app = project.client()
    results = app.ResultSet([app.send_task("nap") for _ in range(TASKS)])
    project.worker(pool=pool, concurrency=1)
    assert results.get(40) == [None] * TASKS
