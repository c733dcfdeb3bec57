"""Each private name of another library that we use. These fail when a release changes one."""

import inspect
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import amqp
import kombu
import pytest
from billiard.pool import ApplyResult
from celery import VERSION, Celery
from celery.backends.base import KeyValueStoreBackend
from celery.backends.redis import RedisBackend
from celery.concurrency.asynpool import AsynPool
from celery.concurrency.prefork import TaskPool
from celery.utils.functional import regen
from celery.worker.pidbox import gPidbox
from celery.worker.request import Request
from kombu.serialization import registry
from kombu.transport import memory, pyamqp

from celery_hermes.patches import billiard as billiard_patches
from celery_hermes.patches import celery as celery_patches
from celery_hermes.patches.apps import all_apps
from kombu_hermes.stores.redis.patches import descriptor_of
from kombu_hermes.transport.patches import amqp as amqp_patches
from kombu_hermes.transport.patches import kombu as kombu_patches

pytestmark = pytest.mark.smoke


@pytest.fixture
def app():
    with Celery(broker="memory://", backend="cache+memory://", set_as_current=False) as app:
        yield app


def test_a_changed_json_decoder_is_noticed(monkeypatch):
    assert kombu_patches.has_standard_json_decoder()
    registry.disable("json")
    try:
        assert not kombu_patches.has_standard_json_decoder()
    finally:
        registry.enable("json")


def test_failover_keeps_a_url_whole():
    connection = kombu.Connection(["hermes:///a", "hermes:///b?fsync=1"])
    assert connection.transport
    connection.switch("hermes:///b?fsync=1")
    assert connection.hostname == "hermes:///b?fsync=1"


def test_kombu_reports_a_connection_that_it_drops():
    lost = []

    class Base(memory.Transport):
        def _collect(self, connection):
            pass

    class Transport(kombu_patches.ReportsLostConnection, Base):
        on_connection_lost = lost.append

    connection = kombu.Connection(transport=Transport)
    opened = connection.connect()
    connection.collect()
    assert lost == [opened]
    assert "_collect" in vars(pyamqp.Transport)


def test_py_amqp_hides_basic_publish_behind_a_confirming_one():
    channel = amqp.Channel(amqp.Connection(confirm_publish=True), 1)
    assert amqp_patches.take_confirming_publish(channel) == channel.basic_publish_confirm
    assert amqp_patches.take_confirming_publish(channel) is None


def test_redis_py_keeps_its_socket_where_we_look(redis_client):
    connection = redis_client.connection_pool.make_connection()
    connection.connect()
    with socket.fromfd(descriptor_of(connection), socket.AF_INET, socket.SOCK_STREAM) as duplicate:
        assert duplicate.getpeername()[1] == connection.port
    connection.disconnect()


def test_chosen_queues_are_told_from_all_queues(app):
    assert not celery_patches.has_chosen_queues(app.amqp.queues)
    app.amqp.queues.select(["celery"])
    assert celery_patches.has_chosen_queues(app.amqp.queues)


def test_a_new_task_sender_is_the_apps_own_kind(app):
    assert celery_patches.new_task_sender(app.amqp).__code__ is app.amqp.send_task_message.__code__


def test_a_task_that_dumps_its_models_is_recognised(app):
    pytest.importorskip("pydantic")
    plain, modelled = (app.task(name=str(on), pydantic=on, shared=False)(do_nothing) for on in (False, True))
    assert not celery_patches.dumps_arguments(plain)
    assert celery_patches.dumps_arguments(modelled) == (VERSION[:2] >= (5, 7))


def test_a_callback_is_published(app):
    sent = []
    celery_patches.publish_as_callback(app, sent.append, 1)
    assert sent == [1]


def test_a_generated_header_is_recognised():
    assert celery_patches.is_generated(regen(each for each in [1]))
    assert not celery_patches.is_generated(regen([1]))


def test_a_result_takes_and_shows_its_meta(app):
    result, meta = app.AsyncResult("id"), {"status": "SUCCESS", "result": 7}
    assert celery_patches.cached_meta(result) is None
    celery_patches.deliver_meta(result, meta)
    assert (celery_patches.cached_meta(result), result.result) == (meta, 7)


def test_a_key_value_backend_is_told_the_state_and_warns_when_eager(app):
    states = []

    class Backend(celery_patches.KeyValueHooks, KeyValueStoreBackend):
        def get(self, key):
            return None

        def set_in_state(self, key, value, state):
            states.append(state)

    backend = Backend(app=app)
    backend.store_result("id", 1, "RETRYING")
    assert states == ["RETRYING"]
    app.conf.task_always_eager = True
    with pytest.warns(RuntimeWarning):
        backend.warn_if_eager()


def test_the_control_greenlet_is_stopped_through_an_event():
    box = gPidbox.__new__(gPidbox)
    assert celery_patches.wait_for_control_shutdown(box, 0)
    box._node_shutdown = threading.Event()
    assert not celery_patches.wait_for_control_shutdown(box, 0)
    assert "self._node_shutdown.set()" in inspect.getsource(gPidbox)


def do_nothing():
    pass


def test_a_revoke_is_announced_only_through_our_hook(app):
    announcements = []

    class Hooked(celery_patches.RevokeHook, Request):
        on_revoked = announcements.append

    task = app.task(name="task", shared=False)(do_nothing)
    headers = {"task": "task", "id": "expired-id", "expires": "2001-01-01T00:00:00+00:00"}
    request = Hooked(kombu.Message(([], {}, {}), headers=headers), app=app, task=task, decoded=True)
    assert request.revoked() and request.revoked()
    assert app.AsyncResult("expired-id").state == "PENDING"
    [announce] = announcements
    announce()
    assert app.AsyncResult("expired-id").state == "REVOKED"


def test_celery_asks_for_a_stored_success_where_we_answer():
    asks = "self._success_was_stored()" in inspect.getsource(Request.on_failure)
    assert asks == (VERSION[:2] >= (5, 7))


def test_the_redis_backend_reserves_a_chords_body_through_the_script_that_we_wrap():
    if VERSION[:2] < (5, 7):
        assert "claim" not in inspect.getsource(RedisBackend.on_chord_part_return)
        return
    call = "readycount, totaldiff, chord_size_bytes, claimed = self._chord_part_return_script("
    assert call in inspect.getsource(RedisBackend.on_chord_part_return)


def test_prefork_keeps_its_jobs_where_we_look():
    jobs = {}
    sent, unsent = ApplyResult(jobs, None), ApplyResult(jobs, None)
    sent._write_to = "a process"
    with billiard_patches.keeping_sent_jobs(SimpleNamespace(_pool=SimpleNamespace(_cache=jobs))):
        jobs.clear()
    assert list(jobs.values()) == [sent] and not unsent._write_to
    assert "self._pool = " in inspect.getsource(TaskPool.on_start)
    assert all(name in inspect.getsource(AsynPool) for name in ("self._cache", "job._write_to ="))


@pytest.mark.parametrize(
    ("program", "most"),
    [
        ("import celery; celery.Celery(broker='memory://').send_task('t')", 2),
        ("import celery.bin.celery as c; c.celery(['--version'], standalone_mode=False)", 4),
    ],
    ids=["producer", "command"],
)
def test_a_program_on_another_broker_loads_little_of_ours(program, most):
    report = (
        "import sys; print(sum(name.startswith(('kombu_hermes', 'celery_hermes')) for name in sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"{program}; {report}"], capture_output=True, text=True, check=True
    )
    assert 0 < int(done.stdout.split()[-1]) <= most


def test_a_worker_on_another_broker_loads_only_our_entry_points(project):
    source = """
        import sys
        from celery import signals

        @signals.worker_ready.connect
        def report(**_):
            note(sorted(name for name in sys.modules if name.startswith(("kombu_hermes", "celery_hermes"))))
    """
    project.write_app(source, "memory://")
    project.worker()

    [loaded] = project.wait_for_notes(1)
    assert loaded == ["celery_hermes", "celery_hermes.cli", "kombu_hermes", "kombu_hermes.schemes"]


def test_celery_lists_its_apps(app):
    assert app in all_apps() and "amqp" not in vars(app)
    app.connection_for_write()
    assert "amqp" in vars(app)
