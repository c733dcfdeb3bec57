"""Release 0.1 itself, taken from git's history, on one broker with today's code."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.compatibility.record import APP
from tests.store_fixtures import each_backend
from tests.support.processes import require

pytestmark = pytest.mark.long

COMMIT = "7242573"
SEND = """
import sys, celery_hermes
from app import hermes, say
assert hasattr(celery_hermes, "delay_many") == (sys.argv[1] == "new")
(say.s("first") | say.s("second")).apply_async(countdown=1)
say.apply_async([{1, 2}], serializer="pickle")
hermes.emit("export", {"report": 7})
"""


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """The value of PYTHONPATH for each."""
    require("git", "tar")
    old = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
    return {"old": str(old), "new": os.environ.get("PYTHONPATH", "")}


@each_backend(only=["disk", "redis", "redis_zset", "amqp", "sqs"])
@pytest.mark.parametrize(("sender", "runner"), [("old", "new"), ("new", "old")])
def test_each_release_runs_what_the_other_sends(project, url, releases, monkeypatch, sender, runner):
    shutil.copy(APP, project.path)
    (project.path / "mended").touch()
    ran = project.path / "ran.txt"
    ran.touch()
    monkeypatch.setenv("CELERY_BROKER_URL", url)
    worker = project.worker("-Q", "celery,shop", env={"PYTHONPATH": releases[runner]})

    monkeypatch.setenv("PYTHONPATH", releases[sender])
    sent = project.python("-c", SEND, sender)

    assert sent.returncode == 0, sent.stderr
    worker.wait_for(lambda: len(ran.read_text().splitlines()) == 5)
    assert set(ran.read_text().splitlines()) == {"first", "first second", "{1, 2}", "export 7", "upload 7"}


@each_backend(only=["disk", "redis"])
def test_workers_of_both_releases_share_a_chord_and_hear_either_client(project, url, releases, monkeypatch):
    shutil.copy(APP, project.path)
    monkeypatch.setenv("CELERY_BROKER_URL", url)
    monkeypatch.setenv("CELERY_RESULT_BACKEND", url.replace("hermes-redis:", "redis:"))
    old = project.worker("-Q", "old", env={"PYTHONPATH": releases["old"]})
    new = project.worker("-Q", "celery")
    script = """if True:
        from app import app, say
        from celery import chord
        parts = [say.s(1).set(queue="old"), say.s(2)]
        assert chord(parts, say.s().set(queue="old"))().get(30) == [1, 2]
        print(*sorted(name for reply in app.control.ping(timeout=20, limit=2) for name in reply))
    """

    for release in ("old", "new"):
        monkeypatch.setenv("PYTHONPATH", releases[release])
        done = project.python("-c", script)
        assert done.stdout.split() == [old.name, new.name], done.stderr

    listed = json.loads(project.celery("-b", url, "hermes", "workers", "list", "--json").stdout)
    assert [each["name"] for each in listed] == [new.name]
