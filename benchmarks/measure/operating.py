"""What an operator waits for on a deep queue, and what the workers' counters cost."""

import contextlib
import html
import http.client
import json
import os
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import redis

from benchmarks.measure import app
from benchmarks.measure.app import tally
from benchmarks.measure.meters import Invalid, wait_until
from benchmarks.measure.worker import Worker
from benchmarks.trial import Figures, Trial
from kombu_hermes import Message
from kombu_hermes.broker import Broker
from kombu_hermes.stores.filesystem import names
from kombu_hermes.stores.values import Failure

_QUEUE = "hermes"
#: One message in this many has the type that is searched for.
_RARE = 1000
_WAITING_FOR_EACH_FAILED = 20
_GROUPS = 10
_TRACEBACK = "Traceback (most recent call last):\n" + '  File "app.py", line 1, in run\n    run()\n' * 20
_PAGES = (
    *("/", "/failures", "/messages", "/messages?state=ready", "/messages?id=none", "/replay"),
    *("/workers", "/limits", "/recurring", "/types"),
)


def deep_queue(trial: Trial) -> Figures:
    _fill(trial)
    return _search(trial) | _browse(trial)


def counters(trial: Trial) -> Figures:
    """A cost of 1% is lost in the noise between two runs, so the worker times its own counting."""
    app.fill()
    with Worker(trial, app.METERED_COUNTERS) as worker:
        worker.wait_until(tally.is_complete, "every task")
    tally.check()
    metered = json.loads(trial.path("counters.json").read_text())
    done = sum(row["done"] for row in json.loads(b"".join(_output(trial, "stats", "--json"))))
    if done != trial.size:
        raise Invalid(f"The counters show {done} of {trial.size} tasks")
    return {"cpu": metered["counting"] / done * 1e6, "share": metered["counting"] / metered["all"] * 100}


def _fill(trial: Trial) -> None:
    with contextlib.closing(Broker(trial.url, {})) as broker:
        (_fill_redis if trial.redis_port else _fill_directory)(trial, broker)
        for number in range(trial.size // _WAITING_FOR_EACH_FAILED):
            item = broker.pack(_QUEUE, _message(f"broken.{number % _GROUPS}", number))
            broker.store.put_failed(_QUEUE, item, Failure(f"KeyError: {number}", _TRACEBACK))


def _message(type: str, number: int) -> Message:
    return Message(type, {"user_id": number, "email": f"user{number}@example.com", "lines": [{"sku": "A1"}]})


def _fill_directory(trial: Trial, broker: Broker) -> None:
    """The common messages are hard links, which are far quicker to make and to delete."""
    directory, original = trial.path(f"disk/{_QUEUE}/new"), trial.path("original")
    for first in range(0, trial.size, _RARE):
        broker.store.put(_QUEUE, broker.pack(_QUEUE, _message("rare", first)))
        original.write_bytes(broker.pack(_QUEUE, _message("common", first)).body)
        for _ in range(_RARE - 1):
            os.link(original, f"{directory}/{names.message_name(time.time())}")
        original.unlink()


def _fill_redis(trial: Trial, broker: Broker) -> None:
    client = redis.Redis("127.0.0.1", trial.redis_port or 0)
    for first in range(0, trial.size, _RARE):
        rare, common = _message("rare", first), _message("common", first)
        body, id = broker.pack(_QUEUE, common).body, common.id.encode()
        copies = (body.replace(id, b"%b%03d" % (id[:-3], number)) for number in range(_RARE - 1))
        client.sadd(_QUEUE, broker.pack(_QUEUE, rare).body, *copies)


def _search(trial: Trial) -> Figures:
    started = time.monotonic()
    counts = {row["type"]: row["ready"] for row in json.loads(b"".join(_output(trial, "types", "--json")))}
    counted = time.monotonic()
    rows_at = [time.monotonic() for _ in _output(trial, "list", "--type=rare")][1:]
    listed = time.monotonic()
    if sum(counts.values()) != trial.size or len(rows_at) != trial.size // _RARE:
        raise Invalid(f"types counted {counts}, and list printed {len(rows_at)} rows")
    figures = {"types": counted - started, "list": listed - counted, "first_row": rows_at[0] - counted}
    return {f"search:{name}": each for name, each in (figures | {"bare_read": _read_barely(trial)}).items()}


def _read_barely(trial: Trial) -> float:
    """The floor of a search: fetch every body, and look at none."""
    started = time.monotonic()
    if trial.redis_port:
        for _ in redis.Redis("127.0.0.1", trial.redis_port).sscan_iter(_QUEUE, count=1000):
            pass
    else:
        for entry in os.scandir(trial.path(f"disk/{_QUEUE}/new")):
            descriptor = os.open(entry.path, os.O_RDONLY | os.O_NOATIME)
            os.read(descriptor, 4096)
            os.close(descriptor)
    return time.monotonic() - started


def _output(trial: Trial, *arguments: str) -> Iterator[bytes]:
    with _command(trial, *arguments) as process:
        yield from process.stdout or ()
    if process.returncode:
        raise Invalid(f"celery hermes {arguments[0]} ended with status {process.returncode}")


def _command(trial: Trial, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "celery", "-b", trial.url, "hermes", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables)


class _Visitor:
    def __init__(self, port: int, token: str) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._headers = {"Authorization": f"Bearer {token}"}
        self.waits: list[float] = []

    def get(self, url: str) -> str:
        started = time.monotonic()
        self._connection.request("GET", url, headers=self._headers)
        response = self._connection.getresponse()
        page = response.read().decode()
        self.waits.append(time.monotonic() - started)
        if response.status != 200:
            raise Invalid(f"{url} answered with status {response.status}")
        return page

    def seconds_until(self, url: str, text: str) -> float:
        started = time.monotonic()
        wait_until(lambda: text in self.get(url), f"{url} to show {text!r}")
        return time.monotonic() - started

    def link(self, url: str, start: str) -> str:
        pattern, pages = re.compile(f'href="({start}[^"]+)"'), iter(lambda: self.get(url), None)
        return html.unescape(next(filter(None, map(pattern.search, pages)))[1])


def _browse(trial: Trial) -> Figures:
    """Every page is opened twice, while the searches that the earlier ones began are still running."""
    token, failed = secrets.token_hex(), trial.size // _WAITING_FOR_EACH_FAILED
    server = _command(trial, "web", "--port=0", HERMES_WEB_TOKEN=token)
    if not (server.stdout and (line := server.stdout.readline().decode())):
        raise Invalid("The dashboard did not start")
    visitor = _Visitor(urlsplit(line.split()[-1]).port or 0, token)
    figures = {
        "pages:counted": visitor.seconds_until("/", f"{trial.size:,}"),
        "pages:grouped": visitor.seconds_until("/failures", f"{failed:,} messages in {_GROUPS} groups<"),
    }
    group = visitor.link("/failures", "/failures/")
    for url in 2 * (group, visitor.link(group, "/messages/"), *_PAGES):
        visitor.get(url)
    server.kill()
    return figures | {"pages:slowest_page": max(visitor.waits) * 1000}
