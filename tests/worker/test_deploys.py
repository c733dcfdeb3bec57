"""Stopping workers."""

import signal
import time

import pytest

from kombu_hermes import Emitter
from tests.store_fixtures import each_backend
from tests.support.php import Php
from tests.worker.conftest import PRIORITIES

APP = """
@hermes.handler("job")
def job(message):
    note("start")
    gate("finish")
    note("end")
"""


@each_backend(only=["disk", "redis"])
def test_phps_signal_stops_a_worker_after_its_message_and_not_its_successor(project, write_app, queues, url):
    write_app(APP, "shutdown=True")
    for _ in range(3):
        queues.emit("job")
    worker = project.worker()
    project.wait_for_notes(1)

    Php(url, PRIORITIES).shutdown()
    project.open_gate("finish")

    assert worker.wait() == 0
    assert project.notes() == ["start", "end"]
    assert queues.counts_of() == (2, 0, 0, 0)
    successor = project.worker()
    project.wait_for_notes(6)
    queues.emit("job")
    project.wait_for_notes(8)
    assert "Warm shutdown" not in successor.log


@each_backend(only=["disk", "redis"])
def test_python_stops_php_and_python_workers_alike(project, write_app, url):
    write_app(APP, "shutdown=True")
    php, worker = Php(url, {100: "php"}).worker(project), project.worker(pool="prefork")

    with Emitter(url) as emitter:
        emitter.send_shutdown()

    assert (php.wait(), worker.wait()) == (0, 0)


@each_backend(only=["disk"])
def test_touching_a_file_is_a_signal(project, write_app, tmp_path):
    file = tmp_path / "deployed"
    file.touch()
    write_app(APP, f"shutdown={str(file)!r}")
    worker = project.worker()
    ready = time.time()
    project.wait_until(lambda: int(time.time()) > ready + 0.02)  # A touch counts by its whole second.
    assert "Warm shutdown" not in worker.log

    project.wait_until(lambda: file.touch() or not worker.running)

    assert worker.wait() == 0


@each_backend(only=["disk"])
@pytest.mark.parametrize("pool", ["solo", pytest.param("prefork", marks=pytest.mark.smoke)])
def test_sigterm_finishes_the_current_message_and_returns_the_rest(project, write_app, queues, pool):
    write_app(APP)
    for _ in range(4):
        queues.emit("job")
    worker = project.worker(pool=pool, concurrency=1)
    project.wait_for_notes(1)

    worker.send(signal.SIGTERM)
    worker.wait_for_log("Warm shutdown")
    project.open_gate("finish")

    assert worker.wait() == 0
    assert project.notes() == ["start", "end"]
    assert queues.counts_of() == (3, 0, 0, 0)


@each_backend(only=["disk"])
@pytest.mark.parametrize("pool", ["prefork", "solo", "gevent", "eventlet"])
def test_a_cold_shutdown_returns_the_running_messages_to_their_queue(project, write_app, queues, pool):
    if pool in ("gevent", "eventlet"):
        pytest.importorskip("celery", "5.7", reason="An earlier Celery may go on working after the signal.")
    write_app(APP)
    for _ in range(4):
        queues.emit("job")
    worker = project.worker(pool=pool, concurrency=2)
    running = len(project.wait_for_notes(1 if pool == "solo" else 2))

    worker.send(signal.SIGQUIT)
    project.wait_until(lambda: not worker.running or len(project.notes()) > running)
    project.open_gate("finish")  # A greenlet that waited for a slot may start, and Celery then waits for it.
    worker.wait()

    ended = project.notes().count("end")
    assert ended <= 4 - running and "TypeError" not in worker.log
    assert queues.counts_of() == (4 - ended, 0, 0, 0)


@each_backend(only=["disk"])
def test_a_cold_shutdown_waits_for_threads_which_cannot_be_stopped(project, write_app, queues):
    write_app(APP)
    queues.emit("job")
    worker = project.worker(pool="threads")
    project.wait_for_notes(1)

    worker.send(signal.SIGQUIT)
    worker.wait_for_log("Hitting Ctrl+C again")
    project.open_gate("finish")
    worker.wait()

    assert project.notes() == ["start", "end"] and "Unrecoverable" not in worker.log
    assert queues.counts_of() == (0, 0, 0, 0)


@each_backend(only=["disk"])
@pytest.mark.parametrize("pool", ["gevent", "eventlet"])
def test_a_greenlet_that_is_terminated_ends_as_revoked(project, write_app, queues, url, pool):
    write_app(APP, result_backend=url)
    result = project.client().AsyncResult(queues.emit("job").id)
    worker = project.worker(pool=pool)
    project.wait_for_notes(1)

    result.revoke(terminate=True)

    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, 0) and result.state == "REVOKED")
    assert worker.stop() == 0
    assert project.notes() == ["start"] and "TypeError" not in worker.log


@pytest.mark.long
@each_backend(only=["disk"])
def test_a_time_limit_during_a_warm_shutdown_stores_one_retry(project, write_app, queues):
    write_app(
        """
        hermes.on_error(lambda message, error: time.sleep(0.3))  # Widens the race.

        @hermes.handler("job", time_limit=2, max_retries=1)
        def job(message):
            note("start")
            gate("never")
        """
    )
    queues.emit("job")
    worker = project.worker(pool="prefork", concurrency=1)
    project.wait_for_notes(1)

    worker.send(signal.SIGTERM)

    assert worker.wait() == 0
    assert queues.counts_of() == (0, 1, 0, 0)
