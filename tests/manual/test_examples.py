import sys

from tests.manual.pages import ROOT, play, snippet
from tests.support.php import Php
from tests.support.processes import require


def test_the_demo(project):
    demo = project.start(sys.executable, ROOT / "examples" / "demo" / "run.py")
    assert demo.wait(90) == 0, demo.log
    steps = ["exported 'urgent'", "exported 'weekly'", "exported 'monthly'", "reminded of", "(unreadable)"]
    assert sorted(steps, key=demo.log.index) == steps


def test_in_a_migration_each_message_runs_once_on_the_side_that_owns_its_type(project):
    require("php")
    story = project.start(sys.executable, ROOT / "examples" / "migration" / "story.py")
    assert story.wait(110) == 0, story.log
    assert story.log == snippet("docs/migration.rst", "story")


def test_the_readmes_first_app_adds(project):
    (project.path / "app.py").write_text(snippet("README.rst", "app"))
    project.worker()
    play(project, "README.rst", "call")


def test_the_readmes_second_app_runs_what_php_sends(project):
    (project.path / "app.py").write_text(snippet("README.rst", "php-app"))
    url = f"hermes://{project.path}/queues"
    php_worker = Php(url, {100: "hermes_php"}).worker(project)
    worker = project.worker()

    Php(url).emit("report.export", {"report": 7})

    [reply] = worker.wait_for(php_worker.events)
    assert (reply["type"], reply["payload"]) == ("report.ready", {"report": 7})


def test_django_emits_on_commit_and_not_on_rollback(project, disk_url, open_broker):
    (project.path / "messages.py").write_text(snippet("docs/handlers.rst", "django"))
    script = f"""
import contextlib, django
from django.conf import settings
from django.db import transaction
from messages import emit_on_commit, hermes

databases = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}}}
settings.configure(DATABASES=databases, CELERY_BROKER_URL={disk_url!r})
django.setup()

with transaction.atomic():
    payload = {{"order": 1}}
    emit_on_commit("committed", payload)
    payload["order"] = "changed later"
    with contextlib.suppress(KeyError), transaction.atomic():
        emit_on_commit("savepoint.rolled.back")
        raise KeyError
    assert hermes.broker.store.counts("hermes").ready == 0
with contextlib.suppress(KeyError), transaction.atomic():
    emit_on_commit("rolled.back")
    raise KeyError
emit_on_commit("no.transaction")
"""
    done = project.python("-c", script)

    assert done.returncode == 0, done.stderr
    broker = open_broker(disk_url)
    sent = [broker.unpack(claim).message for claim in broker.store.claim(["hermes"], 9, fresh=True)]
    assert [(each.type, each.payload) for each in sent] == [
        ("committed", {"order": 1}),
        ("no.transaction", None),
    ]


def test_the_recipe_for_testing_handlers(project):
    (project.path / "test_it.py").write_text(snippet("docs/handlers.rst", "testing"))
    (project.path / "app.py").write_text(snippet("docs/handlers.rst", "app"))
    done = project.python("-c", "import test_it; test_it.test_export(); print('passed')")
    assert done.stdout == "passed\n", done.stderr
