"""PHP and Celery under two unix users, which share a group and nothing else."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.php import PROGRAM, Php
from tests.support.processes import require

GROUP, PHP_USER = 61000, 61001
# Without its capabilities root is an ordinary user, which can still read a Python installed under /root.
AS_CELERY = ("setpriv", f"--groups={GROUP}", "--bounding-set=-all", "--inh-caps=-all")

APP = """
from celery_hermes import Hermes
os.umask(0o077)
hermes = Hermes(app, forward_to="php", shutdown=True)

@hermes.handler("export", max_retries=1, retry_delay=0)
def export(message):
    if not message.retries:
        raise ConnectionError
    hermes.emit("exported")
"""


@pytest.fixture
def home():
    """Outside pytest's own directories, which only their owner may enter."""
    require("setpriv", "php")
    if os.getuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Only root can play two users")
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        shutil.copytree(PROGRAM.parent, home / "php")
        subprocess.run(["chmod", "-R", "a+rX", home], check=True)
        subprocess.run(["install", "-d", "-m2770", "-o61002", f"-g{GROUP}", home / "hermes"], check=True)
        yield home


def php(home, queue, verb, *lines):
    settings = {"handlers": {"*": {}}, "only": [], "max_items": 0, "until_idle": True}
    command = Php(f"hermes://{home}/hermes", {100: queue}).command(verb, **settings)
    command[1] = home / "php" / PROGRAM.name
    identity = {"user": PHP_USER, "group": PHP_USER, "extra_groups": [GROUP], "umask": 0o007}
    output = subprocess.check_output(command, input="\n".join(lines), text=True, cwd=home, **identity)
    return [json.loads(line).get("type") for line in output.splitlines()][1:]


@pytest.mark.parametrize(
    "modes", [{"dir_mode": 0o2770, "file_mode": 0o660}, {}], ids=["with modes", "without"]
)
def test_each_user_takes_the_others_messages(project, home, modes):
    project.write_app(APP, f"hermes://{home}/hermes", modes)
    php(home, "hermes", "emit", '{"type": "export"}', '{"type": "invoice"}')
    command = (sys.executable, "-m", "celery", "-A", "app", "worker", "-P", "solo", "--without-mingle")
    worker = project.start(*AS_CELERY, *command)

    worker.wait_for(lambda: len(list(home.glob("hermes/php/new/*"))) == 2)

    assert sorted(php(home, "php", "work")) == ["exported", "invoice"]
    php(home, "php", "shutdown")
    assert worker.wait() == 0
    assert list(home.glob("hermes/hermes/*/*.json")) == []


def test_root_can_ping_and_pause_a_worker_that_is_not_root(home, project):
    """The worker drops its rights only after its start, since Python may lie where only root can read."""
    service = home / "service"
    subprocess.run(["install", "-d", "-m700", f"-o{PHP_USER}", f"-g{PHP_USER}", service], check=True)
    source = f"""
        import threading
        from celery import signals
        from kombu_hermes.broker import Broker

        @signals.worker_ready.connect
        def drop_rights(**_):
            os.setgroups([]), os.setgid({PHP_USER}), os.setuid({PHP_USER})

        @app.task(name="resume")
        def resume():
            Broker(app.conf.broker_url).records.delete("paused", "hermes")
            return os.getuid()
    """
    project.write_app(source, f"hermes://{service}", result_backend=f"hermes://{service}")
    worker, client = project.worker(), project.client()
    worker.wait_for(lambda: client.control.ping([worker.name], timeout=2))
    assert project.celery("-A", "app", "hermes", "pause", "hermes").returncode == 0

    assert client.send_task("resume").get(timeout=30) == PHP_USER

    assert {path.lstat().st_uid for path in service.glob("celery/*")} == {PHP_USER}
    # On a busy machine, the worker can reach a directory that root has not yet given away. It tries again.
    assert not [line for line in worker.log.splitlines() if "denied" in line and "(trying again)" not in line]


def test_a_result_is_read_although_root_has_only_just_made_its_directory(project, home):
    service = home / "service"
    subprocess.run(["install", "-d", "-m700", f"-o{PHP_USER}", service], check=True)
    source = f"""
import os, time
from app import app
from kombu_hermes.stores.filesystem import system
system._PATIENCE_SECONDS = 30  # A busy machine may keep root waiting.
path = app.backend._files.path("celery-task-meta-id")
app.backend._files.writer.make_directory(os.path.dirname(path))
app.backend.get_task_meta("id")
os.chown(os.path.dirname(path), 0, 0)
if os.fork():
    time.sleep(0.03)
    os.chown(os.path.dirname(path), {PHP_USER}, 0)
    os.wait()
else:
    os.setuid({PHP_USER})
    print(app.backend.get_task_meta("id")["status"])
"""
    project.write_app("", f"hermes://{service}", result_backend=f"hermes://{service}")
    done = project.python("-c", source)
    assert done.stdout == "PENDING\n", done.stderr


@pytest.mark.parametrize(
    "look",
    ["store.records.all('slots')", "store.lines.first('work', 'ab')", "store.lines.length('work', 'ab')"],
)
def test_a_directory_that_another_user_has_only_just_made_is_listed(project, home, look):
    """The directories of limits come and go all the time, and each is closed until it has its mode."""
    source = f"""
import glob, os, time
from kombu_hermes.broker import Broker
from kombu_hermes.stores.filesystem import system
system._PATIENCE_SECONDS = 30
store = Broker("hermes://{home}/hermes").store
store.records.set("slots", "key", "value")
store.layout.writer.make_directory(line := store.layout.queue("work").blocked + "ab")
closed = [line, *glob.glob(store.layout.records + "*")]
[os.chmod(each, 0o700) for each in closed]
if os.fork():
    time.sleep(0.1)
    [os.chmod(each, 0o2770) for each in closed]
    os.wait()
else:
    os.setgroups([{GROUP}]), os.setuid({PHP_USER})
    {look}
    print("listed")
"""
    done = project.python("-c", source)
    assert done.stdout == "listed\n", done.stderr
