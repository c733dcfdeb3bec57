"""Today's code takes over all that release 0.1, commit 7242573, left behind when ``record.py`` ran on it."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.compatibility.record import APP, environment

RELEASE = Path(__file__).parent / "release_0_1"

CHECK = """
from app import app, hermes
app.send_task("say", ["by the stored binding"], exchange="events", routing_key="order.paid")
print(app.AsyncResult("done").get(5))
print(*[row["status"] for row in hermes.ledger.find(message_ids=["done", "canceled"])])
"""


@pytest.fixture(params=["hermes", "hermes-redis", pytest.param("laravel-redis", marks=pytest.mark.long)])
def left_behind(request, project, monkeypatch):
    stored = json.loads((RELEASE / f"{request.param}.json").read_text())
    for name, text in stored["files"].items():
        path = project.path / name
        path.mkdir(parents=True) if text is None else path.write_text(text)
    port = request.getfixturevalue("redis_server").port if stored["redis"] else None
    for command in stored["redis"]:
        request.getfixturevalue("redis_client").execute_command(*command)
    with contextlib.closing(sqlite3.connect(project.path / "jobs.db")) as ledger:
        ledger.executescript("\n".join(stored["ledger"]))
    shutil.copy(APP, project.path)
    for name, value in environment(request.param, port).items():
        monkeypatch.setenv(name, value)


def test_all_the_work_is_found_and_finished(project, left_behind):
    def hermes(*words):
        done = project.celery("-A", "app", "hermes", *words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def wait_for(lines):
        worker.wait_for(lambda: len(ran.read_text().splitlines()) >= len(lines))
        assert sorted(ran.read_text().splitlines()) == sorted(lines)

    ran = project.path / "ran.txt"
    ran.touch()
    (project.path / "mended").touch()
    [failed] = hermes("show", "--state", "failed")
    assert (failed["type"], failed["payload"]["report"]) == ("export", "failed")
    assert "False" in failed["reason"]
    checked = project.python("-c", CHECK)
    assert checked.stdout == "done\ncanceled success\n", checked.stderr

    worker = project.worker("-Q", "celery,audit,later,shop,shop_high")
    ready = ["high", "low", "2100-01-01 00:00:00+00:00", "export ready", "upload ready"]
    ready += ["held by a killed worker", "by the stored binding"]
    wait_for(ready)
    assert ran.read_text().index("high") < ran.read_text().index("low")

    assert hermes("resume", "later") == [{"queue": "later", "paused": False, "changed": True}]
    assert hermes("replay", "--state", "failed", "--state", "delayed", "--yes")["done"] == 4
    canvas = ["first link second link", "second part", "['first part', 'second part'] chord"]
    worker.wait_for_log("revoked task: say[revoked]")
    wait_for([*ready, *canvas, "delayed", "upload failed", "upload retried"])
