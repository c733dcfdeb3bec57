"""What became of every id, and the verdict on it.

A message may run once, and once more for each fault that hit a process while that process held it. A SIGTERM,
a full store and a bad body excuse nothing.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.soak.ticks import Ticks


@dataclass(slots=True)
class Span:
    """In the worker's own clock: seconds for Python, and the count of messages handled for PHP."""

    start: float
    end: float = math.inf

    def overlaps(self, other):
        return self.start <= other.end and other.start <= self.end


@dataclass(slots=True, eq=False)
class Run:
    worker: object
    process: object
    retries: int
    start: float


@dataclass
class Blow:
    """A fault that may cost ``worker`` its claims. With ``child``, only the last that this child ran."""

    kind: str
    worker: object
    span: Span
    child: object = None


@dataclass
class Verdict:
    lost: list = field(default_factory=list)
    unexplained: dict = field(default_factory=dict)
    never_accepted: list = field(default_factory=list)
    over_the_limit: list = field(default_factory=list)
    #: Extra runs, by the kind of fault that explains them.
    repeats: Counter = field(default_factory=Counter)


class Accounts:
    def __init__(self):
        self.accepted = set()
        #: A producer was sending it when the producer or the server died, so it may run or not.
        self.in_doubt = set()
        #: Its first try throws, and it is done when its retry has run.
        self.flaky = set()
        #: From the id of a chain's first link or a chord's part, to that of the task which must follow it.
        self.followed = {}
        self.limited = set()
        #: The ids of tasks with one key that ran at the same time.
        self.overlaps = []
        self.ticks = Ticks()
        self.done = set()
        self.runs = defaultdict(list)
        self.holds = defaultdict(list)
        self.blows = defaultdict(list)
        self._last_runs = {}

    def accept(self, id):
        self.accepted.update(filter(None, [id, self.followed.get(id)]))

    def hold(self, id, worker, span):
        self.holds[id].append((worker, span))

    def start(self, id, run):
        self.runs[id].append(run)
        self._last_runs[run.process] = run

    def end(self, id, retries):
        if retries or id not in self.flaky:
            self.done.add(id)

    def strike(self, blow):
        self.blows[blow.worker].append(blow)

    def verdict(self):
        first_of = {later: first for first, later in self.followed.items() if first in self.runs}
        verdict = Verdict(
            lost=sorted((self.accepted | set(self.runs) | set(first_of)) - self.done),
            never_accepted=sorted(set(self.runs) - self.accepted - self.in_doubt - set(first_of)),
            over_the_limit=[ids for ids in self.overlaps if not any(map(self._excuses, ids))],
        )
        for id, runs in self.runs.items():
            if len(runs) > 1:
                self._judge(id, runs, verdict, self._times_sent(first_of.get(id)))
        return verdict

    def _times_sent(self, first):
        """Each run of a task sends the one that follows it, and again if Redis died before it replied."""
        if first is None:
            return 1
        return len(self.runs[first]) + list(self._excuses(first).values()).count("restart")

    def _judge(self, id, runs, verdict, due):
        excuses = self._excuses(id)
        for retries in range(max(run.retries for run in runs) + 1):
            tries = [run for run in runs if run.retries == retries]
            kinds = [excuses[run] for run in tries if run in excuses]
            if (extra := len(tries) - due) > len(kinds):
                verdict.unexplained[id] = (runs, self.holds[id])
            verdict.repeats.update(kinds[: max(extra, 0)])
            # Each try stores a retry, and stores it again if Redis died before it replied.
            due = len(tries) + kinds.count("restart") if id in self.flaky and not retries else 0

    def _excuses(self, id):
        """A hold that a fault hit excuses one run: by that worker, and under that hold or after it."""
        excuses = {}
        for worker, span in self.holds[id]:
            candidates = (
                (run, blow.kind)
                for blow in self.blows[worker]
                if blow.span.overlaps(span)
                for run in self.runs[id]
                if run.worker == worker and run.start >= span.start and run not in excuses
                if blow.child is None or run is self._last_runs.get(blow.child)
            )
            if found := next(candidates, None):
                excuses[found[0]] = found[1]
        return excuses
