"""The how-to guides, followed as they are written, with the tests' own paths and servers put in."""

import json
import re
import shlex
import shutil
import sys

import pytest

from tests.manual.pages import play, shell, snippet

TASKS = """
@app.task
def add(a, b):
    return a + b

@app.task
def total(numbers):
    return sum(numbers)
"""
#: Leaves a result, a failed task, a delayed one, and a chord of which one part is done and one is not sent.
HALF_DONE = """
from app import *
from celery import chord
add.apply_async((1, 1), task_id="done").get(30)
add.apply_async((1, 1), countdown=3600)
add.delay(1, None).get(30, propagate=False)
parts = [add.s(1, 2).set(task_id="first"), add.s(3, 4).set(task_id="second", countdown=3600)]
chord(parts, total.s().set(task_id="body"))()
app.AsyncResult("first").get(30)
"""


def python(project, code):
    done = project.python("-c", code)
    assert done.returncode == 0, done.stderr
    return done.stdout


def leave_a_chord_half_done(project, worker):
    python(project, HALF_DONE)
    assert worker.stop() == 0
    shell(project, "celery -A app hermes replay --id second --yes")


@pytest.mark.long
def test_production_settings_unit_health_check_and_backup(project):
    page, here = "docs/production.rst", {"/var/lib/shop": str(project.path)}
    (project.path / "app.py").write_text(snippet(page, "production-app", here) + TASKS)
    [command] = re.findall(r"ExecStart=\S+/(celery .*)", snippet(page, "production-unit"))
    assert f"command: {command}\n" in snippet(page, "production-compose")
    worker = project.start(sys.executable, "-m", *shlex.split(command))
    worker.wait_for_log(" ready.")
    play(project, page, "production-health")
    leave_a_chord_half_done(project, worker)

    shell(project, snippet(page, "production-backup", here))
    shutil.rmtree(project.path / "queues")
    shell(project, snippet(page, "production-restore", here))

    project.worker()
    assert python(project, "from app import app; print(app.AsyncResult('body').get(30))") == "10\n"
    [queue] = [
        row for row in json.loads(shell(project, "celery -A app hermes status --json")) if row["failed"]
    ]
    assert (queue["failed"], queue["delayed"]) == (1, 1)


@pytest.mark.long
def test_growing_to_redis_keeps_queues_chords_and_results(project, redis_server, redis_client):
    page, app = "docs/growing.rst", project.path / "app.py"
    here = {"/var/lib/shop": str(project.path), "redis.example.com": f"127.0.0.1:{redis_server.port}"}
    source = snippet("docs/start.rst", "start-app") + TASKS
    app.write_text(source)
    leave_a_chord_half_done(project, project.worker())

    app.write_text(source + snippet(page, "growing-broker", here))
    play(project, page, "growing-move", replacing=here)
    assert shell(project, snippet(page, "growing-chords", here)).count(".chord\n") == 1
    worker = project.worker()
    assert python(project, "from app import app; print(app.AsyncResult('body').get(30))") == "10\n"
    assert worker.stop() == 0
    assert shell(project, snippet(page, "growing-chords", here)) == ""

    later = [snippet(page, f"growing-{name}", here) for name in ("backend", "old-result", "redbeat")]
    schedule = "app.conf.beat_schedule = {'sum': {'task': 'app.add', 'args': (20, 22), 'schedule': 1}}"
    app.write_text(app.read_text() + "".join(later) + schedule)
    worker = project.worker()
    project.start(sys.executable, "-m", "celery", "-A", "app", "beat")
    check = "print(app.AsyncResult('done').state, old_result('done').get(5), add.delay(2, 3).get(30))"
    assert python(project, f"from app import *; {check}") == "PENDING 2 5\n"
    worker.wait_for_log("s: 42\n")


@pytest.mark.parametrize(
    ("files", "passed"),
    [
        ({"tasks.py": "tasks", "conftest.py": "conftest", "test_it.py": "tests"}, 3),
        ({"test_it.py": "own-app"}, 1),
    ],
    ids=["fixtures", "own app"],
)
def test_the_recipes_for_testing(project, files, passed):
    (project.path / "app.py").write_text(snippet("docs/start.rst", "start-app"))
    for file, name in files.items():
        (project.path / file).write_text(snippet("docs/testing.rst", f"testing-{name}"))

    output = shell(project, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest --basetemp=temporary")

    assert f"{passed} passed" in output
    assert not (project.path / "queues").exists()
