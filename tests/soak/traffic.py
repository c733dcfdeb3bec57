"""The producers. Each is a process that sends one batch, and together they keep a backlog."""

import itertools
import json
import sys
import time

from tests.soak.fleet import Member
from tests.soak.targets import LEASE

_FROM_FILE = ("sh", "-c", 'file="$1"; shift; exec "$@" < "$file"', "sh")


class Traffic:
    def __init__(self, path, target, accounts, random, batch, slow_share):
        self._path, self._target, self._accounts, self._random = path, target, accounts, random
        self._batch, self._slow_share = batch, slow_share
        self._numbers, self._kinds = itertools.count(), itertools.cycle(target.producers)
        self.producers = []
        self.is_open = True
        #: A fault is on, so a producer may fail.
        self.may_fail = False
        self.refusals = 0
        self.surprises = []

    def tend(self):
        for producer in list(self.producers):
            has_ended = not producer.running
            for report in producer.tail.read():
                self._accounts.accept(report["id"])
                producer.handled += 1
            if has_ended:
                self._close(producer)
        backlog = len(self._accounts.accepted) - len(self._accounts.done)
        coming = sum(len(each.ids) - each.handled for each in self.producers)
        if self.is_open and backlog + coming < 2 * self._batch:
            self.start()

    def _close(self, producer):
        self.producers.remove(producer)
        unsent, status = producer.ids[producer.handled :], producer.wait()
        if status < 0 or not self._target.refusals_are_certain:
            self._accounts.in_doubt.update(unsent[:1])
        self.refusals += status > 0
        if status > 0 and not self.may_fail:
            self.surprises.append(f"{producer} failed: {producer.log[-1500:]}")

    def start(self):
        kind = next(self._kinds)
        messages = [self._message(kind) for _ in range(self._batch)]
        batch = self._path / f"{kind}-{messages[0]['id']}.jsonl"
        batch.write_text("".join(json.dumps(each) + "\n" for each in messages))
        python = [sys.executable, "-m", "tests.soak.produce", kind]
        command = self._target.php("emit") if kind == "php" else python
        producer = Member([*_FROM_FILE, batch, *command], batch.with_suffix(".log"), self._target)
        producer.ids = [each["id"] for each in messages]
        self.producers.append(producer)
        return producer

    def _message(self, kind):
        number, draw = next(self._numbers), self._random.random
        message = {"id": f"m{number}", "type": "job", "payload": {"seconds": 0}}
        message["priority"] = 110 if draw() < 0.3 else 100
        # PHP's workers take priority 100 alone. They renew no lease, and a retry of theirs can be lost.
        if number % 5000 == 0 and kind != "celery":
            message |= {"payload": {"seconds": LEASE + 2}, "priority": 110}
        elif draw() < self._slow_share:
            message |= {"type": "slow", "payload": {"seconds": 0.1}}
        elif draw() < 0.2 and kind == "celery" and "result_backend" in self._target.conf:
            message["type"] = self._random.choice(["chain", "chord"])
            self._accounts.followed[message["id"]] = message["id"] + "-next"
        elif draw() < 0.1 and kind == "celery" and self._target.has_limits:
            message |= {"type": "limited", "payload": {"seconds": 0.005, "key": self._random.randrange(3)}}
            self._accounts.limited.add(message["id"])
        elif draw() < (0.1 if kind == "celery" else 0.01):
            message |= {"type": "flaky", "priority": 110}
            self._accounts.flaky.add(message["id"])
        elif draw() < 0.03:
            message["execute_at"] = time.time() + 2 * draw()
        return message

    def close(self):
        for producer in self.producers:
            producer.kill()
