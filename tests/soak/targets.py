"""The stores under test, and what only the soak's driver does to them."""

import contextlib
import os
import time
from pathlib import Path

import celery

from kombu_hermes.broker import Broker
from kombu_hermes.stores.filesystem.files import STALE_SECONDS
from kombu_hermes.stores.values import Item, State
from tests.store_fixtures.redis import RedisServer
from tests.support.php import Php
from tests.support.small_disk import SmallDisk

LEASE = 3
OPTIONS = {"priorities": {110: "high", 100: "normal"}, "visibility_timeout": LEASE}
QUEUES = ("high", "normal", "celery")


class Target(contextlib.ExitStack):
    producers = ("php", "emitter", "celery")
    has_limits = True

    def open(self, url, results):
        self.conf = {"broker_url": url, "broker_transport_options": OPTIONS}
        self.conf |= {"result_backend": results, "result_expires": 1, "result_chord_expires": 3600}
        self._broker = self.enter_context(contextlib.closing(Broker(url, OPTIONS)))

    def put(self, queue, body):
        self._broker.store.put(queue, Item(body, time.time()))

    def waiting(self):
        """Messages that are ready, delayed, blocked or in flight."""
        return sum(
            each.ready + each.delayed + each.blocked + each.in_flight
            for each in map(self._broker.store.counts, QUEUES)
        )

    def failed(self):
        return [each.body for queue in QUEUES for each in self._broker.browser.scan(queue, State.FAILED)]


class Disk(Target):
    faults = (
        "kill",
        "stall",
        "term",
        "kill_child",
        "kill_php",
        "stall_php",
        "kill_producer",
        "kill_beat",
        "fill",
        "garble",
    )
    queues_for_bad_bodies = QUEUES
    #: A publish that raised has stored nothing.
    refusals_are_certain = True

    def __init__(self, path):
        super().__init__()
        self._disk = self.enter_context(SmallDisk(path / "small", megabytes=48, inodes=10_000))
        self._root = self._disk.path / "hermes"
        self._php = Php(f"hermes://{self._disk.mount_point}/hermes", **OPTIONS)
        self.open(f"hermes://{self._root}", f"hermes://{self._disk.path}/results")

    def php(self, verb, **settings):
        return self._disk.inside(self._php.command(verb, **settings))

    def fill(self, inodes):
        with contextlib.suppress(OSError):  # A worker took the last inode first.
            self._disk.fill(inodes)

    def empty(self):
        self._disk.empty()

    def clutter(self):
        """Count the files and directories that are no messages, and age those kept for an hour."""
        count, now = 0, time.time()
        for directory, subdirectories, names in os.walk(self._root):
            directory = Path(directory)
            if directory.parent.name in QUEUES and directory.name in ("new", "processing", "failed"):
                continue
            count += len(subdirectories) + len(names)
            for name in names if directory.name in ("tmp", ".returns") else ():
                with contextlib.suppress(FileNotFoundError):
                    if (directory / name).stat().st_mtime < now - 5 * LEASE:
                        os.utime(directory / name, (now - 2 * STALE_SECONDS,) * 2)
        return count


class Redis(Target):
    """PHP has no acks here, and a body that it cannot read ends it. So it is spared both."""

    faults = (
        "kill",
        "stall",
        "term",
        "kill_child",
        "kill_producer",
        "kill_beat",
        "restart",
        "fill",
        "garble",
    )
    queues_for_bad_bodies = ("high", "celery")
    refusals_are_certain = False

    def __init__(self, path):
        super().__init__()
        # With "no", as with "always", Redis writes before it replies. Only a power cut tells them apart.
        settings = ("--appendonly", "yes", "--appendfsync", "no")
        self.server = self.enter_context(RedisServer(path / "redis", *settings))
        self.php = Php(self.server.url(), **OPTIONS).command
        self.open(self.server.url(), self.server.url("redis", db=1))
        if celery.VERSION[:2] < (5, 7):  # Its Redis backend keeps a chord only as long as a result.
            self.conf["result_expires"] = self.conf["result_chord_expires"]

    def fill(self, inodes):
        with self.server.client() as client:
            client.config_set("maxmemory", 1)

    def empty(self):
        with self.server.client() as client:
            client.config_set("maxmemory", 0)

    def clutter(self):
        """Count the keys, and the entries in those that hold no messages."""
        with self.server.client() as client:
            keys = client.keys()
            return (
                len(keys)
                + sum(client.hlen(key) for key in keys if b":records:" in key or key.endswith(b":crashes"))
                + client.scard("kombu_hermes:queues")
            )


class Stock(contextlib.ExitStack):
    """kombu's own filesystem://, which PHP cannot use."""

    producers = ("celery",)
    faults = ("kill",)
    refusals_are_certain = True
    php = None
    has_limits = False

    def __init__(self, path):
        super().__init__()
        self._messages = path / "messages"
        self._messages.mkdir()
        options = dict.fromkeys(["data_folder_in", "data_folder_out"], str(self._messages))
        self.conf = {
            "broker_url": "filesystem://",
            "broker_transport_options": {**options, "control_folder": str(path / "control")},
            "worker_enable_remote_control": False,
        }

    def waiting(self):
        return len(os.listdir(self._messages))

    def failed(self):
        return []
