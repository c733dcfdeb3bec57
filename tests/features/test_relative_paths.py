"""A relative path is fixed once, whoever changes the working directory afterwards."""

import os
import shutil

import kombu
import pytest
from celery import Celery, chain

from celery_hermes import Hermes
from kombu_hermes import Emitter
from tests.features.tasks import TASKS
from tests.store_fixtures.laravel_sql import QUERY

URL = "hermes://./queues"
WANDER = """
    import threading

    @app.task(name="wander")
    def wander():
        os.makedirs("elsewhere", exist_ok=True)
        os.chdir("elsewhere")
        with app.connection_for_write() as connection:
            record.apply_async(["on a new connection"], connection=connection)
        thread = threading.Thread(target=lambda: app.backend.mark_as_done("from a thread", 1))
        thread.start()
        thread.join()
        return "next link"
"""


@pytest.mark.parametrize(
    ("store", "pool"),
    [
        ("disk", "prefork"),
        ("sqlite", "prefork"),
        *(pytest.param("disk", pool, marks=pytest.mark.long) for pool in ("threads", "spawn")),
    ],
)
def test_a_task_may_change_the_working_directory(project, request, monkeypatch, store, pool):
    url = URL
    if store == "sqlite":
        shutil.copy(request.getfixturevalue("migrated_sqlite"), project.path / "app.sqlite")
        url = f"laravel-sql+sqlite:///app.sqlite?{QUERY}"
    method = "spawn" if pool == "spawn" else "fork"
    project.write_app(TASKS + WANDER, url, result_backend=URL, worker_pool_start_method=method)
    monkeypatch.chdir(project.path)
    app = project.client()
    project.worker(pool="prefork" if pool == "spawn" else pool)

    chain(app.signature("wander"), app.signature("record"), app=app).delay().get(30)

    assert sorted(project.wait_for_notes(2)) == ["next link", "on a new connection"]
    assert app.AsyncResult("from a thread").get(30) == 1
    assert os.listdir("elsewhere") == []


def test_a_producer_and_its_children_keep_to_the_first_directory(project):
    project.write_app(TASKS, URL)
    script = """if True:
        import app, multiprocessing, os
        app.record.delay(1)
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        child = multiprocessing.get_context("fork").Process(target=app.record.delay, args=[2])
        child.start()
        child.join()
        print(app.app.control.purge())
    """
    assert project.python("-c", script).stdout == "2\n"


def test_a_connection_an_emitter_and_a_shutdown_file_stay_and_a_new_one_starts_afresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        Celery(broker=URL, set_as_current=False) as app,
        kombu.Connection(URL) as first,
        Emitter(URL) as emitter,
    ):
        hermes = Hermes(app, shutdown="./stop")
        first.connect()
        hermes.emit("first")
        os.mkdir("elsewhere")
        os.chdir("elsewhere")

        with first.clone() as clone:
            clone.SimpleQueue("hermes").put([])
        emitter.emit("third")
        hermes.send_shutdown()

    assert (len(os.listdir("../queues/hermes/new")), os.path.exists("../stop")) == (3, True)
    assert os.listdir() == []
    with Emitter(URL) as emitter:
        emitter.emit("fourth")
    assert os.listdir() == ["queues"]
