"""Run Celery's and kombu's own integration suites on this transport, and what fails on stock Redis too.

    python -m tests.upstream.run [--store disk|redis] [-k EXPRESSION] [kombu] [tasks] [inspect] [canvas]

It downloads the sdists of the installed releases. It fails if a test that passes on Redis fails here,
unless ``KNOWN`` says why.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

from tests.store_fixtures.redis import RedisServer
from tests.support.processes import free_port

SUITES = {"kombu": "kombu", "tasks": "celery", "inspect": "celery", "canvas": "celery"}
#: These test Redis's own backend, and the wording of a bug report.
UNRELATED = "not test_task_redis_result_backend and not test_report_with_multiserver_result_backend"
KNOWN = {
    "test_Inspect::test_scheduled": "a delayed task waits in the store, where no worker sees it",
    "test_chord::test_chord_on_error": "it reads the Redis backend's keys",
    "test_task_replacement::test_replaced_task_nesting_level_0": "it fails if the worker is quicker than it",
}


def download(project, work):
    release = f"{project}-{version(project)}"
    pip = (sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", project)
    subprocess.run([*pip, "--dest", work, release.replace("-", "==")], check=True)
    subprocess.run(["tar", "-xf", f"{release}.tar.gz"], cwd=work, check=True)
    source = work / release
    shutil.rmtree(source / project)  # Test the installed one.
    tests = source / "t/integration"
    if project == "kombu":
        shutil.copy(Path(__file__).with_name("kombu_suite.py"), tests / "test_kombu.py")
    else:  # Many canvas tests skip themselves unless the results are in Redis.
        for path in (tests / "test_canvas.py", tests / "test_tasks.py"):
            guard = r"""result_backend\.startswith\(["']redis["']\)"""
            path.write_text(re.sub(guard, "result_backend.startswith(('redis', 'hermes'))", path.read_text()))
    return source


def run(source, suite, store, work, keyword="", only=()):
    """The names of the tests, by outcome."""
    home = work / f"{suite}-{store}"
    with RedisServer(home / "redis") as redis, (home / "log").open("w") as log:
        disk = f"hermes://{home}/hermes"
        broker, backend, dead = {
            "disk": (disk, disk, f"hermes://{home}/log/not-a-directory"),
            "redis": (
                redis.url("hermes-redis", 1),
                redis.url("redis"),
                f"hermes-redis://127.0.0.1:{free_port()}",
            ),
            "stock": (redis.url("redis", 1), redis.url("redis"), f"redis://127.0.0.1:{free_port()}"),
        }[store]
        environment = {"TEST_BROKER": broker, "TEST_BACKEND": backend, "TEST_DEAD_BROKER": dead}
        environment |= {"REDIS_HOST": "127.0.0.1", "REDIS_PORT": str(redis.port), "C_FORCE_ROOT": "1"}
        environment["WORKER_LOGLEVEL"] = "INFO"  # Two tests read the worker's log.
        file = f"t/integration/test_{suite}.py"
        subprocess.run(
            [
                *(sys.executable, "-m", "pytest", "-v", "--timeout=300", f"--junitxml={home}/report.xml"),
                *("-p", "celery.contrib.pytest"),
                *("-k", f"{UNRELATED} and ({keyword})" if keyword else UNRELATED),
                *([f"{file}::{name}" for name in only] or [file]),
            ],
            cwd=source,
            env=os.environ | environment,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    outcomes = outcomes_in(home / "report.xml", f"test_{suite}")
    print(f"{suite} on {store}:", {name: len(tests) for name, tests in outcomes.items()}, flush=True)
    return outcomes


def outcomes_in(report, module):
    last = {}  # A flaky test is listed once for each try.
    for case in ElementTree.parse(report).iter("testcase"):
        owner = case.get("classname").partition(f"{module}.")[2]
        tags = {child.tag for child in case}
        outcome = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        last[f"{owner}::{case.get('name')}".removeprefix("::")] = outcome
    return {kind: {name for name in last if last[name] == kind} for kind in ("passed", "skipped", "failed")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--store", choices=["disk", "redis"], default="disk")
    parser.add_argument("-k", dest="keyword", default="", help="as in pytest")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    work = Path(tempfile.mkdtemp(prefix="hermes-upstream-"))
    print(f"The logs are in {work}", flush=True)
    sources = {project: download(project, work) for project in {SUITES[each] for each in arguments.suites}}
    faults = 0
    for suite in arguments.suites:
        source = sources[SUITES[suite]]
        ours = run(source, suite, arguments.store, work, arguments.keyword)
        if not ours["passed"]:
            print("  FAULT: no test passed")
            faults += 1
        if ours["failed"]:
            stock = run(source, suite, "stock", work, only=sorted(ours["failed"]))
            for name in sorted(ours["failed"]):
                fails_there = name in stock["failed"] | stock["skipped"]
                reason = "it does not pass on Redis either" if fails_there else KNOWN.get(name)
                print(f"  {name}: {reason or 'FAULT'}", flush=True)
                faults += reason is None
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
