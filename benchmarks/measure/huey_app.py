"""The Huey app of a trial, for both its client and its consumer."""

import os

from huey import SqliteHuey

from benchmarks.measure.tally import Tally
from benchmarks.trial import Trial

trial = Trial.current()
tally = Tally(trial.path("tally"), trial.size)
# SQLite's default would wait for the disk, which no other broker here does.
huey = SqliteHuey(filename=str(trial.path("disk/huey.db")), fsync=False)


@huey.task(name="mark")
def mark(number: int) -> None:
    tally.mark(number)


@huey.on_startup()
def _note_start() -> None:
    trial.path(f"ready-{os.getpid()}").touch()
