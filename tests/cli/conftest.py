import json
import time
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.bin.celery import celery
from click.testing import CliRunner

from kombu_hermes import Message
from kombu_hermes.stores.values import Failure, Item, State


def _runner():
    try:
        return CliRunner(mix_stderr=False)  # Before click 8.2.
    except TypeError:
        return CliRunner()


@pytest.fixture
def cli(monkeypatch):
    """Run ``celery hermes`` in this process, for an app or for a broker URL alone."""

    def run(target, *args, input=None, status=0, parse=True):
        # The celery command leaves -b in the environment. This makes monkeypatch take it out again.
        monkeypatch.setenv("CELERY_BROKER_URL", "")
        monkeypatch.setattr("celery.bin.base.get_current_app", lambda: Celery(set_as_current=False))
        where = ["-b", target] if isinstance(target, str) else ["-A", target]
        command = [*where, "hermes", *map(str, args)]
        result = _runner().invoke(celery, command, input=input, catch_exceptions=False)
        monkeypatch.setenv("CELERY_BROKER_URL", "")
        assert result.exit_code == status, result.stdout + result.stderr
        value = json.loads(result.stdout) if parse and "--json" in args and result.stdout else None
        return SimpleNamespace(out=result.stdout, err=result.stderr, json=value)

    return run


class Queues:
    """A store with two shared queues, and the command pointed at it."""

    def __init__(self, url, cli, open_broker):
        self.url = f"{url}{'&' if '?' in url else '?'}priorities=110:high,100:normal"
        self.broker = open_broker(self.url)
        self.store = self.broker.store
        self.store.connect()
        self._cli = cli

    def run(self, *args, **options):
        return self._cli(self.url, *args, **options)

    def app(self):
        return Celery(broker=self.url, set_as_current=False)

    def put(self, id=None, queue="normal", type="job", payload=None, age=0, delay=None, lane=0, failure=None):
        now = time.time()
        item = self.broker.pack(queue, Message(type, payload, id, now - age, delay and now + delay))
        item.lane = lane
        if failure:
            self.store.put_failed(queue, item, Failure(failure, "Traceback:\n  line 1\nValueError: no"))
        else:
            self.store.put(queue, item)
        return item.body

    def put_bytes(self, body, queue="normal"):
        self.store.put(queue, Item(body, time.time()))

    def stored(self, state, queue="normal"):
        return list(self.broker.browser.scan(queue, State(state)))

    def ids(self, state, queue="normal"):
        return sorted(self.broker.unpack(each).message.id for each in self.stored(state, queue))

    def counts_of(self, queue="normal"):
        counts = self.store.counts(queue)
        return counts.ready, counts.delayed, counts.in_flight, counts.failed

    def one_in_each_state(self):
        self.put("flying")
        assert self.store.claim(["normal"], 1, fresh=True)
        self.put("ready", age=120)
        self.put("delayed", delay=3600)
        self.put("failed", failure="It broke")


@pytest.fixture
def queues_at(cli, open_broker):
    return lambda url: Queues(url, cli, open_broker)


@pytest.fixture
def queues(queues_at, url):
    """On each back end."""
    return queues_at(url)


@pytest.fixture
def disk(queues_at, disk_url):
    return queues_at(disk_url)


@pytest.fixture
def redis(queues_at, redis_url):
    return queues_at(redis_url)
