"""Times what a worker's main process spends on its counters and its report."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from celery_hermes.worker.reporting import Reporter


def install(report: Path) -> None:
    """Only the stretch from the first ending to the last counts, with the final write."""
    spent: list[float] = []
    ended_at: list[float] = []

    def metered(method: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            started = time.thread_time()
            method(*arguments)
            if ended_at:
                spent.append(time.thread_time() - started)

        return call

    def count_and_note(*arguments: Any) -> None:
        ended_at.append(time.process_time())
        count(*arguments)

    def finish_and_report(reporter: Reporter) -> None:
        finish(reporter)
        report.write_text(json.dumps({"counting": sum(spent), "all": ended_at[-1] - ended_at[0]}))

    count, finish = metered(Reporter.count), metered(Reporter._finish)
    Reporter.count, Reporter._tick, Reporter._finish = (
        count_and_note,
        metered(Reporter._tick),
        finish_and_report,
    )
