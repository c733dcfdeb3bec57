"""Priorities, a delayed message and a bad file, through a real ``celery worker``. No server, no PHP."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kombu_hermes import Emitter

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "C_FORCE_ROOT": "1"}


def celery(directory: str, *arguments: str) -> None:
    print(f"\n$ celery -A app {' '.join(arguments)}", flush=True)
    command = [sys.executable, "-W", "ignore", "-m", "celery", "--quiet", "-A", "app", *arguments]
    subprocess.run(command, cwd=directory, env=ENVIRONMENT, check=True, timeout=300)


def main(directory: str) -> None:
    root = Path(directory, "hermes")
    with Emitter(f"hermes://{root}", priorities={110: "exports_high", 100: "exports"}) as emitter:
        emitter.emit("report.export", {"report": "weekly"})
        emitter.emit("report.export", {"report": "monthly", "remind": True})
        emitter.emit("report.export", {"report": "urgent"}, priority=110)
    (root / f"exports/new/{time.time():.6f}-00000000000000ff.json").write_text('{"message": {"id": "cut sh')

    print("Three exports, the urgent one sent last, and a file that was cut short:")
    for path in sorted(root.glob("*/new/*")):
        print(f"  {path.relative_to(root)}")
    print(f"\nEach is a file as PHP's Hermes writes it. The urgent one:\n  {path.read_text()}")

    celery(directory, "worker", "--pool=solo", "--loglevel=error")
    celery(directory, "hermes", "status")
    celery(directory, "hermes", "list", "--state=failed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
