"""A warm shutdown under load, which the soak caught running tasks twice."""

import signal

import psutil

from kombu_hermes.stores.values import Counts
from tests.stores.filesystem.helpers import PRIORITIES, put
from tests.stores.filesystem.test_workers import APP


def test_a_task_on_its_way_to_a_pool_child_at_sigterm_runs_once_and_is_acked(project, broker, disk_url):
    project.write_app(APP, disk_url, {"priorities": PRIORITIES})
    worker = project.worker("-l", "debug", pool="prefork", concurrency=1)
    put(broker, "normal", 1)
    project.wait_until(lambda: project.notes() and broker.store.counts("normal") == Counts())
    [child] = psutil.Process(worker.pid).children()
    child.suspend()
    put(broker, "normal", 2)
    worker.wait_for(lambda: worker.log.count("TaskPool: Apply") == 2)
    client = project.client()
    for _ in range(2):  # Turns of the event loop, in which it writes the task to the child's pipe.
        worker.wait_for(lambda: client.control.ping([worker.name], timeout=1))

    worker.send(signal.SIGTERM)
    worker.wait_for_log("Stopping Pool")
    child.resume()

    assert worker.wait(20) == 0  # A child waits 30 s for a result that nobody reads.
    assert (project.notes(), broker.store.counts("normal")) == ([1, 2], Counts())
