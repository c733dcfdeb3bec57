"""Real PHP, running the stand-in for Hermes in tests/php.

``handlers`` maps a type, or "*" for every type, to what its handler does. Other types are dropped.

    {}                                     succeeds
    {"seconds": 2}                         takes this long
    {"replies": "report.ready"}            emits this type with the same payload, at priority 100
    {"fails": 2, "retry_delay": 0.1}       throws until ``retries`` is 2; "max_retry" is 25 by default

Each message taken gives one event: its six fields, "priority", and "event" (handled, failed or dropped).
"""

import base64
import json
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.processes import require

PROGRAM = Path(__file__).parents[1] / "php" / "hermes.php"


class Php:
    """``url`` is hermes:/// or hermes-redis://. Its query and ``options`` take the transport's names."""

    def __init__(self, url, priorities=None, **options):
        require("php")
        parts = urlsplit(url)
        if parts.scheme == "hermes":
            place = {"driver": "disk", "directory": unquote(parts.path)}
        else:
            database = int(parts.path[1:] or 0)
            place = {"driver": "redis", "host": parts.hostname, "port": parts.port, "database": database}
        self._settings = {
            **place,
            **dict(parse_qsl(parts.query)),
            **options,
            "priorities": priorities or {100: "hermes"},
        }

    def emit(self, type, payload=None, **fields):
        """Return the id. The fields are ``priority``, ``execute_at`` and ``id``."""
        return self.emit_many([{"type": type, "payload": payload, **fields}])[0]

    def emit_many(self, messages):
        return [sent["id"] for sent in _run(self.command("emit"), map(json.dumps, messages))]

    def drain(self, handlers=None, *, only=(), max_items=0):
        """Work until nothing is due, and return the events. ``only`` lists priorities."""
        return _run(self._work(handlers, only, max_items, until_idle=True))[1:]

    def worker(self, project, handlers=None, *, only=(), max_items=0):
        """Start a worker that ends with the project: a Process, with ``events()``."""
        worker = project.start(*self._work(handlers, only, max_items, until_idle=False))
        worker.wait_for_log('"ready"')
        worker.events = lambda: _reports(worker.log)[1:]
        return worker

    def shutdown(self):
        """Send the shutdown signal, to its usual place."""
        _run(self.command("shutdown"))

    def command(self, verb, **settings):
        return ["php", PROGRAM, verb, json.dumps(self._settings | settings)]

    def _work(self, handlers, only, max_items, until_idle):
        handlers = {"*": {}} if handlers is None else handlers
        return self.command("work", handlers=handlers, only=only, max_items=max_items, until_idle=until_idle)


def reencoded_by_php(bodies):
    """Each body after PHP has read and written it, or None where PHP cannot."""
    require("php")
    reports = _run(["php", PROGRAM, "decode"], (base64.b64encode(body).decode() for body in bodies))
    return [report["body"] and report["body"].encode() for report in reports]


def _run(command, lines=()):
    text = "".join(line + "\n" for line in lines)
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return _reports(done.stdout)


def _reports(output):
    return [json.loads(line) for line in output.split("\n")[:-1] if line.startswith("{")]
