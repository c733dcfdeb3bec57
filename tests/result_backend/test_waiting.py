import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery.exceptions import ChordError, TimeoutError

from celery_hermes.backend import updates, watching
from kombu_hermes.stores.filesystem.notifiers import new_notifier
from tests.support.processes import IS_WINE, needs_fork
from tests.support.waiting import SLOWNESS, wait_until


@pytest.fixture
def app(make_app):
    return make_app(result_backend_transport_options={"polling_interval": 1 if IS_WINE else 1000})


@pytest.fixture
def wait_in_thread(monkeypatch):
    """Start a get() that only the write can end in time, and return once it has looked and found nothing."""
    monkeypatch.setattr(watching, "_DISTRUST_SECONDS", 1000)
    with ThreadPoolExecutor(200) as threads:

        def start(result, **options):
            looked = threading.Event()
            future = threads.submit(
                result.get, timeout=40 * SLOWNESS, interval=40, on_interval=lambda *_: looked.set(), **options
            )
            assert looked.wait(20)
            return lambda: future.result(20 * SLOWNESS)

        yield start


@pytest.mark.smoke
def test_the_write_wakes_get(app, wait_in_thread):
    outcome = wait_in_thread(app.AsyncResult("a"))
    app.backend.mark_as_done("a", 1)
    assert outcome() == 1


def test_a_failed_chord_raises_its_parts_own_error_as_on_redis(app, wait_in_thread):
    body = app.AsyncResult("body", parent=app.GroupResult("header", [app.AsyncResult("part")]))
    outcome = wait_in_thread(body)
    app.backend.mark_as_failure("part", KeyError("its own"))
    app.backend.mark_as_failure("body", ChordError("Dependency part raised"))
    with pytest.raises(KeyError, match="its own"):
        outcome()


@pytest.mark.skipif(IS_WINE, reason="so many waiters would all have to poll")
def test_more_waiters_than_a_user_has_inotify_instances_are_woken_and_leave_no_thread(
    app, wait_in_thread, caplog
):
    outcomes = [wait_in_thread(app.AsyncResult(str(number // 2))) for number in range(150)]
    for number in range(75):
        app.backend.mark_as_done(str(number), number)
    assert [outcome() for outcome in outcomes] == [number // 2 for number in range(150)]
    assert "Polling" not in caplog.text
    wait_until(lambda: "hermes-results" not in [thread.name for thread in threading.enumerate()])


def test_get_outlasts_a_wiped_directory(app, directory, wait_in_thread):
    outcome = wait_in_thread(app.AsyncResult("a"))
    shutil.rmtree(directory, ignore_errors=True)
    app.backend.mark_as_done("a", 1)
    assert outcome() == 1


def test_get_polls_without_inotify(app, wait_in_thread, monkeypatch):
    monkeypatch.setattr(type(new_notifier()), "watch", lambda self, directory, root: None)
    outcome = wait_in_thread(app.AsyncResult("a"))
    app.backend.mark_as_done("a", 1)
    assert outcome() == 1


def test_get_looks_by_itself_on_a_mount_that_sends_no_events(make_app, wait_in_thread, monkeypatch):
    notifier = type(new_notifier())
    read = notifier.read
    monkeypatch.setattr(notifier, "read", lambda self: read(self) and None)
    app = make_app(broker_transport_options={"polling_interval": 0.05})
    outcome = wait_in_thread(app.AsyncResult("a"))
    app.backend.mark_as_done("a", 1)
    assert outcome() == 1


@pytest.mark.smoke
def test_on_message_sees_every_update_however_fast_they_come(app, wait_in_thread):
    seen = []
    for number in range(5):
        app.backend.store_result("a", number, "PROGRESS")
    outcome = wait_in_thread(app.AsyncResult("a"), on_message=lambda meta: seen.append(meta["result"]))
    for number in range(5, 200):
        app.backend.store_result("a", number // 2, "PROGRESS")
    app.backend.mark_as_done("a", "done")
    assert (outcome(), seen) == ("done", [*range(5), *(number // 2 for number in range(5, 200)), "done"])


def test_on_message_goes_on_after_a_timeout_a_torn_line_and_the_size_limit(app, stored, monkeypatch):
    seen, result = [], app.AsyncResult("a")

    def update_and_look(*numbers):
        for number in numbers:
            app.backend.store_result("a", number, "PROGRESS")
        with pytest.raises(TimeoutError):
            result.get(timeout=0.01, on_message=lambda meta: seen.append(meta["result"]))

    update_and_look(1, 2)
    [log] = [path for path in stored() if path.suffix == ".updates"]
    log.write_bytes(log.read_bytes() + b"\n1 eyJzd")
    update_and_look(3, 4)
    log.unlink()
    update_and_look(5, 6)
    monkeypatch.setattr(updates, "MOST_BYTES", 1)
    update_and_look(7, 8)
    assert seen == [1, 2, 3, 4, 5, 6, 8]
    result.forget()
    assert stored() == []


def test_old_updates_are_swept_before_their_result(app, stored):
    app.backend.store_result("a", 1, "PROGRESS")
    for path in stored():
        os.utime(path, (time.time() - 4000,) * 2)
    app.backend.cleanup()
    assert (len(stored()), app.AsyncResult("a").result) == (1, 1)


def test_updates_of_version_1_are_read(app, stored):
    app.backend.mark_as_done("a", 2)
    line = b"\n1 eyJzdGF0dXMiOiAiUFJPR1JFU1MiLCAicmVzdWx0IjogMX0=."
    stored()[0].with_suffix(".updates").write_bytes(line)
    seen = []
    app.AsyncResult("a").get(timeout=20, on_message=lambda meta: seen.append(meta["result"]))
    assert seen == [1, 2]


def test_on_message_sees_progress_once_each(app, wait_in_thread):
    seen = []
    app.backend.store_result("a", 10, "PROGRESS")
    outcome = wait_in_thread(app.AsyncResult("a"), on_message=lambda meta: seen.append(meta["result"]))
    app.backend.store_result("a", 50, "PROGRESS")
    wait_until(lambda: 50 in seen)
    app.backend.mark_as_done("a", 100)
    assert (outcome(), seen) == (100, [10, 50, 100])


@pytest.mark.smoke
def test_a_nested_group_keeps_its_shape_its_timeout_and_its_callback(app, wait_in_thread):
    inner = app.GroupResult("inner", [app.AsyncResult("b"), app.AsyncResult("c")])
    outer = app.GroupResult("outer", [inner, app.AsyncResult("a")])
    called = []
    outer.then(lambda *_: called.append(True))
    app.backend.mark_as_done("a", 1)
    app.backend.mark_as_done("c", 3)
    with pytest.raises(TimeoutError):
        outer.get(timeout=0.01)
    outcome = wait_in_thread(outer)
    app.backend.mark_as_done("b", 2)
    assert (outcome(), called) == ([[2, 3], 1], [True])


@needs_fork
def test_a_forked_child_and_its_parent_are_both_woken(project, disk_url):
    source = """
        from celery_hermes.backend import watching
        watching._DISTRUST_SECONDS = 1000

        def get(id):
            write = lambda: app.backend.mark_as_done(id, id)
            return app.AsyncResult(id).get(timeout=1000, interval=1000, on_interval=write)

        get("before")
        child = os.fork()
        note(get("parent" if child else "child"))
        os.waitpid(child, 0) if child else os._exit(0)
    """
    project.write_app(source, disk_url, {"polling_interval": 1000}, result_backend=disk_url)
    assert project.python("app.py").stderr == ""
    assert sorted(project.notes()) == ["child", "parent"]


@pytest.mark.parametrize(
    "patch", ["import gevent.monkey; gevent.monkey.patch_all()", "import eventlet; eventlet.monkey_patch()"]
)
@pytest.mark.skipif(IS_WINE, reason="gevent and eventlet are not installed there")
def test_then_calls_back_by_itself_among_greenlets(project, disk_url, patch):
    source = """
        import threading
        done = threading.Event()
        app.AsyncResult("a").then(lambda result: (note(result.result), done.set()))
        threading.Timer(0.01, app.backend.mark_as_done, ("a", 1)).start()
        assert done.wait(20)
        threading.Timer(0.01, app.backend.mark_as_done, ("b", 2)).start()
        note(app.AsyncResult("b").get(timeout=20))
    """
    project.write_app(source, disk_url, result_backend=disk_url)
    run = project.python("-c", f"{patch}; import app")
    assert (run.returncode, project.notes()) == (0, [1, 2]), run.stderr
