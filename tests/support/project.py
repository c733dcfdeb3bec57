"""A user's project: an app.py, with real workers and commands run beside it."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

from celery import Celery
from kombu import pools

from tests.support.processes import Process
from tests.support.waiting import SLOWNESS, wait_until

PREAMBLE = '''\
import json, os, signal, time
from celery import Celery

app = Celery("app")
app.conf.update({conf!r})

def note(value):
    """Tell the test."""
    with open({notes!r}, "a") as notes:
        notes.write(json.dumps(value) + "\\n")

def gate(name):
    """Block until the test opens this gate."""
    while not os.path.exists(os.path.join({path!r}, name + ".gate")):
        time.sleep(0.01)

'''
ENVIRONMENT = {"C_FORCE_ROOT": "1", "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def close_pools(app):
    """kombu shares pools by URL, and one that was emptied blocks the next app for ever. So forget them."""
    connection = app.connection_for_write()
    for group in (pools.producers, pools.connections):
        pool = group[connection]
        del group[connection]
        pool.force_close_all()


class Project(contextlib.ExitStack):
    def __init__(self, path):
        super().__init__()
        path.mkdir()
        self.path = path
        self._notes = path / "notes.jsonl"
        self._notes.touch()
        self._processes = []
        self._conf = {}

    def write_app(self, source, broker, options=None, **conf):
        """Write app.py. The source can use ``app``, ``note(value)`` and ``gate(name)``."""
        self._conf = {"broker_url": broker, "broker_transport_options": options or {}, **conf}
        preamble = PREAMBLE.format(conf=self._conf, notes=str(self._notes), path=str(self.path))
        (self.path / "app.py").write_text(preamble + textwrap.dedent(source), encoding="utf-8")

    def client(self):
        """A Celery app in the test's process, with the settings of app.py and none of its tasks."""
        app = Celery("client", set_as_current=False)
        app.conf.update(self._conf)
        self.callback(app.close)
        self.callback(close_pools, app)
        return app

    def start(self, *command, env=None, **popen_options):
        log = self.path / f"process-{len(self._processes)}.log"
        process = Process(command, log, ENVIRONMENT | (env or {}), cwd=self.path, **popen_options)
        self._processes.append(self.enter_context(process))
        return process

    def worker(self, *args, pool="solo", concurrency=2, social=False, wait=True, **start_options):
        """Start ``celery worker``. Mingle costs a second, so it and gossip run only when ``social``."""
        name = f"worker{len(self._processes)}@test"
        worker = self.start(
            *(sys.executable, "-m", "celery", "-A", "app", "worker", "-l", "info", "-n", name),
            *("-P", pool, "-c", concurrency),
            *(() if social else ("--without-mingle", "--without-gossip")),
            *args,
            **start_options,
        )
        worker.name = name
        if wait:
            worker.wait_for_log(" ready.")
        return worker

    def python(self, *args, input=None):
        """Run Python to its end."""
        return subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=self.path,
            env=os.environ | ENVIRONMENT,
            input=input,
            capture_output=True,
            text=True,
            timeout=90 * SLOWNESS,
        )

    def celery(self, *args, input=None):
        return self.python("-m", "celery", *args, input=input)

    def open_gate(self, name):
        (self.path / f"{name}.gate").touch()

    def notes(self):
        return [json.loads(line) for line in self._notes.read_text().split("\n")[:-1]]

    def wait_for_notes(self, count, timeout=30):
        self.wait_until(lambda: len(self.notes()) >= count, timeout)
        return self.notes()

    def wait_until(self, condition, timeout=30, explain=lambda: ""):
        return wait_until(condition, timeout, lambda: f"{explain()}\n{self._explain()}")

    def _explain(self):
        return "\n".join([f"Notes: {self.notes()[-50:]}", *(each.log[-6000:] for each in self._processes)])
