"""One message type moves from PHP to Python and back, while the producers stay as they are.

It needs ``php``. Run ``python story.py``. The PHP side is the tests' stand-in for Hermes.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
STAND_IN = HERE.parents[1] / "tests" / "php" / "hermes.php"
CELERY = [sys.executable, "-m", "celery", "-A", "app"]

PRODUCERS_QUEUES = {110: "shop_high", 100: "shop"}
PHP_QUEUES = {110: "php_high", 100: "php"}


def php(verb: str, queues: dict[int, str]) -> list[str]:
    settings = {"driver": "disk", "directory": "hermes", "priorities": queues}
    worker = {"handlers": {"report.export": {}, "invoice.send": {}}, "only": [], "max_items": 0}
    return ["php", str(STAND_IN), verb, json.dumps(settings | worker | {"until_idle": False})]


def produce(*messages: dict) -> None:
    lines = "\n".join(map(json.dumps, messages))
    subprocess.run(php("emit", PRODUCERS_QUEUES), input=lines, text=True, check=True, stdout=subprocess.PIPE)


def usual_traffic(number: int) -> list[dict]:
    return [
        {"type": "report.export", "id": f"export-{number}", "payload": {"format": "csv"}},
        {"type": "invoice.send", "id": f"invoice-{number}", "priority": 110},
    ]


def log(side: str) -> str:
    return Path(f"{side}.log").read_text()


def runs() -> list[str]:
    events = [json.loads(line) for line in log("php").split("\n")[:-1]][1:]
    in_php = [f"{each['id']} {each['event']} by PHP, at priority {each['priority']}" for each in events]
    return in_php + [f"{id} handled by Python" for id in re.findall(r"exported (\S+)", log("python"))]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"The workers are stuck.\n{log('php')}\n{log('python')}")
        time.sleep(0.05)


@contextlib.contextmanager
def started(side: str, command: list[str], environment: dict[str, str]) -> Iterator[subprocess.Popen]:
    with open(f"{side}.log", "w") as output:
        process = subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=output)
    try:
        wait_until(lambda: "ready" in log(side))
        yield process
    finally:
        process.kill()


@contextlib.contextmanager
def deployed(title: str, php_queues: dict[int, str], celery: dict[str, str] | None) -> Iterator[None]:
    """Start the workers. Afterwards, stop both sides with Hermes's own signal, and say what they ran."""
    print(title, flush=True)
    Path("python.log").write_text("")
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(started("php", php("work", php_queues), {}))]
        if celery is not None:
            command = [*CELERY, "worker", "--pool=solo", "--without-mingle", "--loglevel=info"]
            workers.append(stack.enter_context(started("python", command, celery)))
        yield
        subprocess.run(php("shutdown", PRODUCERS_QUEUES), check=True)
        if any(worker.wait(60) for worker in workers):
            sys.exit(f"A worker failed.\n{log('php')}\n{log('python')}")
    print(*(f"   {run}" for run in sorted(runs())), sep="\n", flush=True)


def main() -> None:
    with deployed("1. PHP alone, on the producers' queues", PRODUCERS_QUEUES, celery=None):
        produce(*usual_traffic(1))
        wait_until(lambda: len(runs()) >= 2)

    with deployed("2. Celery takes those queues, and forwards everything", PHP_QUEUES, celery={}):
        produce(*usual_traffic(2))
        wait_until(lambda: len(runs()) >= 2)

    with deployed("3. Python runs copies of report.export", PHP_QUEUES, {"EXPORT_IN_PYTHON": "shadow"}):
        produce(*usual_traffic(3))
        wait_until(lambda: len(runs()) >= 3)

    with deployed("4. report.export moves to Python", PHP_QUEUES, celery={"EXPORT_IN_PYTHON": "real"}):
        produce(
            *usual_traffic(4),
            {"type": "report.export", "id": "export-xls", "payload": {"format": "xls"}, "priority": 110},
            {"type": "report.export", "id": "export-tonight", "execute_at": time.time() + 3600},
        )
        wait_until(lambda: len(runs()) >= 2 and "retry id='export-xls'" in log("python"))
    print("   export-xls failed in Python, and waits for its retry. export-tonight is not due yet")

    with deployed("5. Rollback: the Python handler is removed", PHP_QUEUES, celery={}):
        produce(*usual_traffic(5))
        hurry = [*CELERY, "hermes", "replay", "--state=delayed", "--yes"]  # In place of waiting an hour.
        subprocess.run(hurry, check=True, capture_output=True)
        wait_until(lambda: len(runs()) >= 4)

    print(f"Messages left: {len(list(Path('hermes').glob('[!.]*/*/*.json')))}")


if __name__ == "__main__":
    os.environ.update(PYTHONPATH=str(HERE), C_FORCE_ROOT="1")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
