import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import states

from kombu_hermes import ConfigurationError, StoreError, UnknownOptionWarning
from tests.support.waiting import wait_until


@pytest.mark.smoke
@pytest.mark.parametrize("serializer", ["json", "pickle", "msgpack"])
def test_a_result_and_a_failure_reach_another_app(make_app, serializer):
    writer, reader = (make_app(result_serializer=serializer, accept_content=[serializer]) for _ in range(2))
    writer.backend.mark_as_done("a", {"é": [1, None]})
    writer.backend.mark_as_failure("b", KeyError("gone"))
    assert reader.AsyncResult("a").get() == {"é": [1, None]}
    with pytest.raises(KeyError, match="gone"):
        reader.AsyncResult("b").get()
    assert reader.AsyncResult("c").state == states.PENDING


def test_version_1_opens(app, directory):
    path = directory / ".kombu/results/0e/0e553059a92c5f0cd42cb3f694cd146b"
    path.parent.mkdir(parents=True)
    path.write_bytes(
        b'hermes-result 1 inf\n{"status": "SUCCESS", "result": 42, "traceback": null, "children": [], '
        b'"date_done": "2026-01-01T00:00:00+00:00", "task_id": "fixture"}'
    )
    assert app.AsyncResult("fixture").get(timeout=0) == 42


@pytest.mark.parametrize(
    "id", ["../../escape", "/", "a\0b", "x" * 5000, "ž\n", "\ud800", ".swept"], ids=range(7)
)
def test_any_task_id_is_safe(app, directory, stored, id):
    app.backend.mark_as_done(id, 1)
    assert app.AsyncResult(id).get() == 1
    assert len(stored()) == 1
    assert os.listdir(directory) == [".kombu"]
    app.AsyncResult(id).forget()
    assert stored() == []


def test_a_reader_never_sees_half_a_rewrite(app):
    app.backend.store_result("a", "", "PROGRESS")
    with ThreadPoolExecutor(1) as thread:
        writes = thread.submit(
            lambda: [app.backend.store_result("a", "x" * 50_000, "PROGRESS") for _ in range(100)]
        )
        seen = {app.AsyncResult("a").state}
        while not writes.done():
            seen.add(app.AsyncResult("a").state)
    assert len(writes.result()) == 100
    assert seen == {"PROGRESS"}


def test_a_file_that_a_power_cut_emptied_is_no_result_and_a_newer_format_is_an_error(app, stored):
    app.backend.mark_as_done("a", 1)
    [path] = stored()
    path.write_bytes(b"")
    assert app.AsyncResult("a").state == states.PENDING
    path.write_bytes(b"hermes-result 2 inf\nsecret")
    with pytest.raises(StoreError, match="newer kombu-hermes"):
        app.AsyncResult("a").get()
    app.backend.cleanup()
    assert stored() == [path]


def test_an_expired_result_is_pending_and_cleanup_deletes_only_that(make_app, stored):
    brief, lasting = make_app(result_expires=0.01), make_app(result_expires=None)
    brief.backend.mark_as_done("brief", 1)
    lasting.backend.mark_as_done("lasting", 2)
    wait_until(lambda: lasting.AsyncResult("brief").state == states.PENDING)
    brief.backend.cleanup()
    assert len(stored()) == 1
    assert brief.AsyncResult("lasting").get() == 2


def test_writers_delete_expired_results_and_abandoned_files_without_beat(make_app, stored):
    app = make_app(result_expires=0.5)
    app.backend.mark_as_done("old", 1)
    [old] = stored()
    abandoned = old.with_suffix(".tmp")
    abandoned.touch()
    os.utime(abandoned, (0, time.time() - 7200))
    ids = map(str, range(10**9))
    wait_until(lambda: [app.backend.mark_as_done(next(ids), 1) for _ in range(50)] and not old.exists())
    assert not abandoned.exists()


def test_failures_can_expire_sooner(make_app):
    app = make_app(result_failure_expires=0.01)
    app.backend.mark_as_done("good", 1)
    app.backend.mark_as_failure("bad", KeyError())
    wait_until(lambda: app.AsyncResult("bad").state == states.PENDING)
    assert app.AsyncResult("good").successful()


@pytest.mark.parametrize("home", ["url", "options", "broker url", "broker options"])
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_modes_are_set_exactly(make_app, disk_url, directory, home):
    query, options = "?dir_mode=770&file_mode=660&fsync=1", {"dir_mode": 0o770, "file_mode": 0o660}
    settings = {
        "url": {"backend": disk_url + query},
        "options": {"result_backend_transport_options": options},
        "broker url": {"broker": disk_url + query},
        "broker options": {"broker_transport_options": options},
    }
    backend = make_app(**settings[home]).backend
    backend.mark_as_done("a", 1)
    backend.add_to_chord("g", None)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in directory.rglob("*")}
    assert modes == {(True, 0o770), (False, 0o660)}


def test_bad_settings_are_named(make_app, disk_url):
    with pytest.raises(ConfigurationError, match="names no directory"):
        make_app("hermes://var/hermes").backend.cleanup()
    with pytest.raises(ConfigurationError, match="file_mode"):
        make_app(disk_url + "?file_mode=9").backend.cleanup()
    with pytest.warns(UnknownOptionWarning, match="'fsync'"):
        make_app(disk_url + "?fsnyc=1").backend.cleanup()


def test_a_store_that_cannot_be_written_says_where(make_app, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=r"Cannot .* a result.*/file"):
        make_app(f"hermes://{tmp_path}/file").backend.mark_as_done("a", 1)


def test_a_key_prefix_keeps_two_apps_apart(make_app):
    one, other = (make_app(result_backend_transport_options={"global_keyprefix": name}) for name in "ab")
    one.backend.mark_as_done("id", 1)
    assert (one.AsyncResult("id").state, other.AsyncResult("id").state) == (states.SUCCESS, states.PENDING)


def test_a_saved_group_and_a_pickled_result_come_back(app):
    app.backend.mark_as_done("a", 1)
    app.GroupResult("g", [app.AsyncResult("a")]).save()
    assert app.GroupResult.restore("g", app=app).get() == [1]
    assert pickle.loads(pickle.dumps(app.AsyncResult("a"))).get() == 1
