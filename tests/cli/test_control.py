import time

import pytest

from tests.store_fixtures import each_backend
from tests.support.waiting import wait_until

APP = """
    from celery_hermes import Hermes

    hermes = Hermes(app, shutdown=True)

    @hermes.handler("job")
    def job(message):
        note(message.id)
        if message.id == "fragile" and not os.path.exists("fixed.gate"):
            raise ValueError("not yet fixed")
"""


def paused(queues):
    return [row["queue"] for row in queues.run("status", "--json").json if row["paused"]]


@each_backend("records")
def test_a_pause_lasts_until_resume(queues):
    assert queues.run("pause", "normal", "celery").out.count("Paused") == 2
    assert paused(queues) == ["normal", "celery"]
    assert queues.run("pause", "--queue", "normal").out == "normal was already paused.\n"
    assert queues.run("resume", "normal", "high").out == "Resumed normal.\nhigh was not paused.\n"
    assert queues.run("resume", "--all", "--json").json == [
        {"queue": "celery", "paused": False, "changed": True}
    ]
    assert paused(queues) == []


@each_backend("signal")
def test_shutdown_sends_the_usual_signal(queues):
    should_stop = queues.broker.shutdown_signal().watch(time.time() - 2)
    queues.run("shutdown")
    wait_until(should_stop)


def test_shutdown_goes_where_the_app_watches(cli, disk, directory, tmp_path):
    from celery_hermes import Hermes

    app = disk.app()
    Hermes(app, shutdown=tmp_path / "stop")
    assert cli(app, "shutdown").err == ""
    assert float((tmp_path / "stop").read_text()) <= time.time()
    assert not (directory / "shutdown").exists()
    assert "will not stop" in cli(disk.app(), "shutdown").err


@pytest.mark.xdist_group("sqs")
def test_a_store_with_no_shared_state_says_so(cli, sqs_url, tmp_path):
    assert "no place for state" in cli(sqs_url, "pause", "hermes", status=1).err
    assert "Give the path of a file" in cli(sqs_url, "shutdown", status=1).err
    cli(sqs_url, "shutdown", "--signal", tmp_path / "stop")
    assert (tmp_path / "stop").exists()


def test_an_incident_beside_a_real_worker(project, disk):
    project.write_app(APP, disk.url)
    disk.run("pause", "high")
    disk.run("emit", "job", "--id", "held", "--priority", 110)
    disk.run("emit", "job", "--id", "later", "--countdown", "1y")
    disk.run("emit", "job", "--id", "fragile")
    worker = project.worker()
    project.wait_until(lambda: disk.ids("failed") == ["fragile"])
    assert project.notes() == ["fragile"]
    assert "not yet fixed" in disk.run("show", "fragile").out

    project.open_gate("fixed")
    disk.run("replay", "--id", "fragile", "--id", "later", "--yes")
    disk.run("resume", "high")
    assert sorted(project.wait_for_notes(4)) == ["fragile", "fragile", "held", "later"]
    result = project.celery("-A", "app", "hermes", "shutdown")
    assert (result.returncode, result.stderr, worker.wait()) == (0, "", 0)
    assert disk.counts_of() == disk.counts_of("high") == (0, 0, 0, 0)
