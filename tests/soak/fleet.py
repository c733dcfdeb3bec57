"""The workers: it starts them, replaces those that end, and books what they report."""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

from tests.soak.accounts import Run, Span
from tests.soak.journal import Tail
from tests.support.processes import Process
from tests.support.project import ENVIRONMENT

ROOT = Path(__file__).parents[2]
PHP_HANDLERS = {"job": {}, "slow": {"seconds": 0.1}}


class Member(Process):
    def __init__(self, command, log_path, target):
        settings = {"SOAK_CONF": json.dumps(target.conf), "SOAK_JOURNAL": str(log_path.with_name("journal"))}
        super().__init__(command, log_path, ENVIRONMENT | settings, cwd=ROOT)
        self.name = log_path.stem
        self.tail = Tail(log_path)
        self.is_ready = False
        self.expected_status = None
        self.resume_at = None
        self.handled = 0

    @property
    def is_serving(self):
        return self.is_ready and self.expected_status is None and self.resume_at is None

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def terminate(self):
        self.expected_status = 0
        self.send(signal.SIGTERM)

    def __repr__(self):
        return self.name


class Fleet:
    """``steady`` is never ended, so that a leak in it would show."""

    def __init__(self, path, target, accounts, random):
        self._path, self._target, self._accounts, self._random = path, target, accounts, random
        (path / "journal").touch()
        self._journal = Tail(path / "journal")
        self._numbers = itertools.count()
        self._by_pid, self._holds = {}, {}
        #: The worker of each process that is in the middle of a message.
        self.busy = {}
        self.surprises = []
        self.python_wanted, self.php_wanted = 3, 2 if target.php else 0
        self.beats_wanted, self.beats = 2 if target.has_limits else 0, []
        self.steady = self._start_python("prefork")
        self.python, self.php = [self.steady], []

    def tend(self):
        groups = self.python, self.php, self.beats
        ended = [(group, member) for group in groups for member in group if not member.running]
        self.read()
        for group, member in ended:
            group.remove(member)
            if (status := member.wait()) != member.expected_status:
                self.surprises.append(f"{member} ended with status {status}: {member.log[-1500:]}")
        for member in self.python + self.php:
            if member.resume_at and time.monotonic() > member.resume_at:
                member.resume_at = None
                member.signal_group(signal.SIGCONT)
        while len(self.python) < self.python_wanted:
            self.python.append(self._start_python(self._random.choice(["prefork", "solo", "threads"])))
        while len(self.php) < self.php_wanted:
            command = self._target.php(
                "work", handlers=PHP_HANDLERS, only=[100], max_items=0, until_idle=False
            )
            self.php.append(Member(command, self._path / f"php{next(self._numbers)}.log", self._target))
        while len(self.beats) < self.beats_wanted:
            command = [sys.executable, "-m", "celery", "-A", "tests.soak.app", "beat", "-l", "info"]
            self.beats.append(Member(command, self._path / f"beat{next(self._numbers)}.log", self._target))

    def _start_python(self, pool):
        name = f"{pool}{next(self._numbers)}"
        command = [sys.executable, "-m", "celery", "-A", "tests.soak.app", "worker", "-n", f"{name}@soak"]
        options = ["-P", pool, "-c", 2, "--without-mingle", "--without-gossip"]
        member = Member(command + options, self._path / f"{name}.log", self._target)
        self._by_pid[member.pid] = member
        return member

    def read(self):
        for event in self._journal.read():
            self._book(event)
        for member in self.php:
            for event in member.tail.read():
                member.is_ready = True
                if event["event"] == "handled":
                    # It holds one message at a time: from its last report at the earliest, to its next.
                    self._accounts.hold(event["id"], member, Span(member.handled, member.handled + 1))
                    self._accounts.start(event["id"], Run(member, member, event["retries"], member.handled))
                    self._accounts.end(event["id"], event["retries"])
                    member.handled += 1

    def _book(self, event):
        match event:
            case "ready", worker:
                self._by_pid[worker].is_ready = True
            case "hold", worker, claim, id, moment:
                span = self._holds[worker, claim] = Span(moment)
                self._accounts.hold(id, self._by_pid[worker], span)
            case "settle", worker, claim, moment if (worker, claim) in self._holds:
                self._holds.pop((worker, claim)).end = moment
            case "start", worker, process, id, retries, moment:
                self.busy[process] = self._by_pid[worker]
                self._by_pid[worker].handled += 1
                self._accounts.start(id, Run(self._by_pid[worker], process, retries, moment))
            case "end", process, id, retries:
                self.busy.pop(process, None)
                self._accounts.end(id, retries)
            case "overlap", id, holders:
                self._accounts.overlaps.append([id, *holders])
            case "tick", id, moment:
                self._accounts.ticks.send(id, moment)
            case "ticked", id:
                self._accounts.ticks.ran.add(id)

    def close(self):
        for member in self.python + self.php + self.beats:
            member.kill()
