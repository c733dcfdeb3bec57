"""A pool process that is forked while one of the worker's threads is at work."""

import pytest

from tests.store_fixtures import each_backend

pytestmark = [each_backend(only=["disk"]), pytest.mark.smoke]


def test_a_cached_property_that_a_thread_was_computing_can_be_used(project, write_app, url):
    source = """
from celery import signals
from kombu.utils.objects import cached_property

class Lazy:
    def __init__(self, compute):
        self.compute = compute

    @cached_property
    def value(self):
        return self.compute()

@signals.task_unknown.connect
def in_an_ending_thread(**_):
    Lazy(lambda: (note("computing"), gate("done"))).value

@app.task(name="use")
def use():
    return Lazy(os.getpid).value
"""
    write_app(source, result_backend=url, worker_max_tasks_per_child=1)
    client = project.client()
    client.send_task("unknown")
    project.worker(pool="prefork", concurrency=1)
    project.wait_for_notes(1)

    assert len({client.send_task("use").get(20) for _ in range(2)}) == 2
    project.open_gate("done")


def test_a_log_file_that_a_thread_was_writing_can_be_written(project, write_app, url):
    source = """
import io, logging, threading
from celery import signals

class SlowFile(io.FileIO):
    def write(self, data):
        if threading.current_thread().name == "slow":
            note("writing")
            gate("done")
        return super().write(data)

logger = logging.getLogger("own")
logger.addHandler(logging.StreamHandler(io.TextIOWrapper(io.BufferedWriter(SlowFile("own.log", "a")))))

@signals.worker_ready.connect
def write_slowly(**_):
    threading.Thread(target=logger.error, args=["thread"], name="slow", daemon=True).start()

@app.task(name="log")
def log():
    logger.error("task")
"""
    write_app(source, result_backend=url, worker_max_tasks_per_child=1)
    client = project.client()
    project.worker(pool="prefork", concurrency=1)
    project.wait_for_notes(1)

    for _ in range(2):
        client.send_task("log").get(20)

    assert (project.path / "own.log").read_text().split() == ["task", "task"]
    project.open_gate("done")


def test_a_module_that_an_ending_was_importing_can_be_imported(project, write_app, url):
    source = """
import sys, threading
from celery import signals
from celery.worker.control import control_command

sys.path.append(os.getcwd())
began = threading.Event()

@signals.task_unknown.connect
def in_an_ending_thread(**_):
    import slow

@control_command()
def grow_during_the_import(state):
    state.consumer.timer.call_repeatedly(0.01, grow_once, [state.consumer.pool])
    return "waiting"

def grow_once(pool):
    if "slow" in sys.modules and not began.is_set():
        began.set()
        pool.grow(1)
        pool.maintain_pool()

@signals.worker_process_init.connect
def in_the_new_process(**_):
    if began.is_set():
        import slow
        note(slow.VALUE)
"""
    write_app(source, result_backend=url, worker_proc_alive_timeout=60)
    (project.path / "slow.py").write_text("import time\ntime.sleep(0.2)\nVALUE = 'whole'\n")
    client = project.client()
    project.worker(pool="prefork", concurrency=1)
    assert client.control.broadcast("grow_during_the_import", reply=True, limit=1, timeout=20)

    client.send_task("unknown")

    assert project.wait_for_notes(1) == ["whole"]
