"""One run: rounds of faults under traffic, then a quiet drain, then the findings.

The seed fixes the messages and the order of the faults. Which process holds what is up to the scheduler.
"""

import contextlib
import signal
import time
from collections import Counter
from dataclasses import dataclass
from random import Random

from tests.soak import faults
from tests.soak.accounts import Accounts
from tests.soak.fleet import Fleet
from tests.soak.gauges import Gauges
from tests.soak.traffic import Traffic
from tests.support.waiting import wait_until


@dataclass(frozen=True)
class Plan:
    messages: int
    batch: int
    slow_share: float
    longest_calm: float
    outages: tuple = (0.2,)
    #: The drain gives up after this many seconds in which no message finished.
    patience: float = 30
    has_gauges: bool = False


class Soak(contextlib.ExitStack):
    def __init__(self, path, target, plan, seed):
        super().__init__()
        self.target, self.plan, self.seed = target, plan, seed
        self.random, self._order = Random(f"{seed} victims"), Random(f"{seed} faults")
        self.accounts, self.gauges = Accounts(), Gauges()
        self.bad_bodies, self.struck = [], Counter()
        self.fleet = Fleet(path, target, self.accounts, Random(f"{seed} pools"))
        self.callback(self.fleet.close)
        self.traffic = Traffic(path, target, self.accounts, Random(seed), plan.batch, plan.slow_share)
        self.callback(self.traffic.close)

    def wait(self, condition):
        """Keep the workers and producers going until the condition holds."""

        def holds():
            self.fleet.tend()
            self.traffic.tend()
            return condition()

        return wait_until(holds, 60 + self.plan.patience, self.summary)

    def pause(self, seconds):
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= until)

    def run(self):
        """Return what went wrong, by kind."""
        self.wait(lambda: all(each.is_ready for each in self.fleet.python))
        while not self.struck or len(self.accounts.accepted) < self.plan.messages:
            for kind in self._order.sample(self.target.faults, len(self.target.faults)):
                getattr(faults, kind)(self)
                self.struck[kind] += 1
                self.pause(self._order.uniform(0, self.plan.longest_calm))
                if self.plan.has_gauges:
                    self.gauges.sample(self.fleet.steady, self.target)
        self._drain()
        stuck = self.target.waiting()  # Before the shutdown, which would give back a forgotten claim.
        self._stop()
        verdict, failed, bad = (
            self.accounts.verdict(),
            Counter(self.target.failed()),
            Counter(self.bad_bodies),
        )
        on_ticks = sum(self.struck[kind] for kind in ("kill_beat", "restart", "fill"))
        findings = {
            "lost": verdict.lost,
            "stuck": stuck or self.target.waiting(),
            "repeated with no fault to explain it": verdict.unexplained,
            "run but never accepted": verdict.never_accepted,
            "over the limit with no fault to explain it": verdict.over_the_limit,
            "missed ticks": self.accounts.ticks.missed(),
            "ticks sent twice, beyond one for each fault": max(self.accounts.ticks.repeats() - on_ticks, 0),
            "wrongly in failed": failed - bad,
            "missing from failed": bad - failed,
            "ended by itself": self.fleet.surprises + self.traffic.surprises,
        }
        return {kind: found for kind, found in findings.items() if found}

    def _drain(self):
        self.traffic.is_open, self.fleet.beats_wanted = False, 0
        for beat in self.fleet.beats:
            beat.expected_status = -signal.SIGKILL
            beat.kill()
        self.wait(lambda: not self.traffic.producers and all(each.is_serving for each in self._workers()))
        progress = {}

        def is_over():
            since = progress.setdefault(len(self.accounts.done), time.monotonic())
            is_done = self.accounts.accepted <= self.accounts.done and not self.target.waiting()
            return is_done or time.monotonic() > since + self.plan.patience

        self.wait(is_over)

    def _stop(self):
        self.fleet.python_wanted = self.fleet.php_wanted = 0
        for worker in self._workers():
            worker.terminate()
        self.wait(lambda: not self._workers())

    def _workers(self):
        return self.fleet.python + self.fleet.php

    def summary(self):
        accounts, verdict = self.accounts, self.accounts.verdict()
        by_php = sum(run.worker.name.startswith("php") for runs in accounts.runs.values() for run in runs)
        lines = {
            "store": type(self.target).__name__,
            "seed": self.seed,
            "accepted": len(accounts.accepted),
            "runs": f"{sum(map(len, accounts.runs.values()))}, of which {by_php} in PHP",
            "retried": len(accounts.flaky & accounts.done),
            "limited": f"{len(accounts.limited & accounts.done)}, with {len(accounts.overlaps)} overlaps",
            "ticks": f"{len(accounts.ticks.ran)}, of which {accounts.ticks.repeats()} were sent twice",
            "in doubt": f"{len(accounts.in_doubt)}, of which {len(accounts.in_doubt & accounts.done)} ran",
            "bad bodies": len(self.bad_bodies),
            "faults": dict(sorted(self.struck.items())),
            "lost": len(verdict.lost),
            "explained repeats": dict(sorted(verdict.repeats.items())),
            "unexplained repeats": len(verdict.unexplained),
            **(self.gauges.levels() if len(self.gauges.samples) >= 4 else {}),
            "still running": self._workers() + self.traffic.producers,
            "ended by itself": self.fleet.surprises + self.traffic.surprises,
        }
        return "".join(f"\n{name:>20}: {value}" for name, value in lines.items() if value != [])
