"""``examples/django``, used as its page says. It needs Python 3.12, so ``tox -e django`` runs it."""

import contextlib
import shutil
import sys

import pytest
from docutils import nodes

from kombu_hermes.broker import Broker
from tests.manual.pages import ROOT, parse, play, shell
from tests.support.processes import free_port, is_listening, require
from tests.support.project import Project

PAGE, EXAMPLE = "docs/django.rst", ROOT / "examples" / "django"

USE_DJANGOS_TASKS = """
import datetime, time
from django.utils import timezone
from shop.tasks import invoice
tomorrow = invoice.using(run_after=timezone.now() + datetime.timedelta(days=1)).enqueue(1)
default = invoice.enqueue(1)
negative = invoice.using(priority=-10).enqueue(1)
broken = invoice.enqueue("no id")
open("sent", "w").close()
while not broken.is_finished:
    time.sleep(0.05)
    broken.refresh()
tomorrow.refresh()
default, negative = invoice.get_result(default.id), invoice.get_result(negative.id)
assert (tomorrow.status, default.return_value, broken.status) == ("READY", "Invoice 1", "FAILED")
assert negative.finished_at < default.finished_at
"""


def test_the_page_shows_the_examples_own_code():
    def squeeze(text):
        return "\n".join(filter(None, text.splitlines()))

    code = squeeze("\n".join(path.read_text() for path in EXAMPLE.glob("shop/*.py")))
    blocks = [each for each in parse(ROOT / PAGE).findall(nodes.literal_block) if "python" in each["classes"]]
    assert blocks
    assert [each.astext() for each in blocks if squeeze(each.astext()) not in code] == []


@pytest.fixture
def project(tmp_path):
    """That environment does without conftest.py, which imports the client of every server."""
    with Project(tmp_path / "project") as project:
        yield project


def test_orders_are_worked_on_once_they_are_committed(project):
    pytest.importorskip("django_tasks_celery", reason="tox -e django runs this")
    require("curl")
    shutil.copytree(EXAMPLE / "shop", project.path / "shop")
    shutil.copy(EXAMPLE / "manage.py", project.path)
    port = free_port()
    here = {"127.0.0.1:8000": f"--noproxy '*' 127.0.0.1:{port}"}
    store = project.enter_context(contextlib.closing(Broker(f"hermes://{project.path}/queues", {}))).store

    shell(project, "python manage.py migrate --run-syncdb")
    site = project.start(sys.executable, "manage.py", "runserver", "--noreload", port)
    site.wait_for(lambda: is_listening(port))
    play(project, PAGE, "django-order", replacing=here)
    script = project.start(sys.executable, "manage.py", "shell", "-c", USE_DJANGOS_TASKS)
    script.wait_for((project.path / "sent").exists)
    worker = project.start(sys.executable, "-m", "celery", "-A", "shop", "worker", "-c", 1, "-l", "info")

    assert script.wait(60) == 0, script.log + worker.log
    play(project, PAGE, "django-done", replacing=here)
    worker.wait_for(lambda: store.counts("celery").failed == 1)
    assert store.counts("celery").delayed == 1
