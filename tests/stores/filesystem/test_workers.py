"""Real workers, Python and PHP, on one directory."""

import sys
import time
from pathlib import Path

import pytest

from kombu_hermes.stores.values import Counts, State
from tests.stores.filesystem.helpers import PRIORITIES, body_of, names, put
from tests.support.php import Php
from tests.support.processes import require

EXAMPLE = Path(__file__).parents[3] / "examples" / "filesystem"
APP = """
from celery_hermes import Hermes
hermes = Hermes(app)

@hermes.handler("job")
def job(message):
    note(message.payload["n"])
    if message.payload["n"] == "slow":
        gate("go")
"""


@pytest.fixture
def write_app(project, disk_url):
    return lambda url=disk_url, **options: project.write_app(APP, url, {"priorities": PRIORITIES, **options})


def test_php_and_python_workers_race_and_each_message_runs_once(project, write_app, broker, disk_url):
    write_app()
    php = Php(disk_url, PRIORITIES)
    workers = [project.worker(pool=pool, wait=False) for pool in ("prefork", "solo")]
    for worker in workers:
        worker.wait_for_log(" ready.")
    rivals = [php.worker(project) for _ in range(2)]

    def by_php():
        return [event["payload"]["n"] for rival in rivals for event in rival.events()]

    sent = 0
    while sent < 1000 or not (by_php() and project.notes()):
        php.emit_many(
            [{"type": "job", "payload": {"n": n}, "priority": 110} for n in range(sent, sent + 100)]
        )
        for number in range(sent + 100, sent + 200):
            put(broker, "normal", number)
        sent += 200
    project.wait_until(lambda: len({*by_php(), *project.notes()}) == sent)
    assert [each.stop() for each in workers + rivals] == [0] * 4
    assert sorted(by_php() + project.notes()) == list(range(sent))
    assert broker.store.counts("high") == broker.store.counts("normal") == Counts()


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_killed_workers_claims_return_within_3_seconds(project, write_app, broker, pool):
    write_app(visibility_timeout=3600)
    held = 3 if pool == "prefork" else 1  # A solo worker fetches nothing during a task.
    for _ in range(held):
        put(broker, "normal", "slow")
    victim = project.worker(pool=pool, concurrency=1)
    project.wait_until(lambda: project.notes() and broker.store.counts("normal").in_flight == held)
    project.worker(pool="threads", concurrency=3)
    assert project.notes() == ["slow"]
    victim.kill()
    project.wait_for_notes(1 + held, timeout=3)
    project.open_gate("go")
    project.wait_until(lambda: broker.store.counts("normal") == Counts())


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_task_longer_than_the_timeout_runs_once_beside_php(
    project, write_app, broker, disk_url, directory, pool
):
    timeout = 3
    write_app(visibility_timeout=timeout)
    put(broker, "normal", "slow")
    put(broker, "normal", "next")  # Under prefork it waits as a prefetched claim.
    project.worker(pool=pool, concurrency=1)
    project.wait_for_notes(1)
    lapsed_at = time.time() + timeout + 2
    rival = Php(disk_url, PRIORITIES, visibility_timeout=timeout).worker(project)
    processing = directory / "normal/processing"
    project.wait_until(lambda: any(int(name[:10]) > lapsed_at for name in names(processing)))
    project.open_gate("go")
    project.wait_until(lambda: broker.store.counts("normal") == Counts())
    assert sorted(project.notes() + [event["payload"]["n"] for event in rival.events()]) == ["next", "slow"]


def test_bad_files_go_to_failed_with_a_reason_and_the_worker_carries_on(
    project, write_app, broker, directory
):
    write_app(max_message_bytes=100_000)
    worker = project.worker(pool="prefork", concurrency=1)
    bad = {
        "empty": b"",
        "not JSON": body_of(1)[:-9],
        "max_message_bytes": body_of(2) + b" " * 100_000,
        "deep": body_of(3).replace(b'{"n":3}', b"[" * 5000 + b"]" * 5000),
        "UTF-8": b"\xff\xfe\x00",
        "type 'other'": body_of(4).replace(b"job", b"other"),
    }
    for number, body in enumerate(bad.values()):
        (directory / f"normal/new/{number}.json").write_bytes(body)
    put(broker, "normal", "after")
    project.wait_until(lambda: project.notes() and broker.store.counts("normal") == Counts(failed=len(bad)))
    for number, (reason, body) in enumerate(bad.items()):
        assert (directory / f"normal/failed/{number}.json").read_bytes() == body
        assert reason in (directory / f"normal/failed/{number}.json.reason").read_text()
    assert (project.notes(), worker.stop()) == (["after"], 0)


@pytest.mark.parametrize("inodes", [False, True], ids=["space", "inodes"])
def test_a_worker_starts_on_a_full_disk_and_drains_it(project, write_app, connect, small_disk, inodes):
    url = f"hermes://{small_disk.path}"
    write_app(url)
    broker, client = connect(url), project.client()
    project.worker().kill()  # It has made the queues, and leaves a control queue to be greeted.
    put(broker, "normal", "slow")
    put(broker, "normal", "next")
    small_disk.fill(inodes)
    worker = project.worker("-E", pool="prefork", concurrency=1, social=True)
    assert project.wait_for_notes(1) == ["slow"]
    assert "starts without its Control step" in worker.log
    project.open_gate("go")
    worker.wait_for(lambda: broker.store.counts("normal") == Counts())
    assert project.notes() == ["slow", "next"]
    small_disk.empty()
    worker.wait_for(lambda: client.control.ping([worker.name], timeout=1))
    assert worker.stop() == 0


def test_the_example(project, connect, directory):
    require("php")
    env = {"HERMES_DIR": str(directory)}
    celery = (sys.executable, "-m", "celery", "--workdir", EXAMPLE, "-A", "app")
    assert project.start("php", EXAMPLE / "emit.php", env=env).wait() == 0
    broker = connect(priorities={110: "exports_high", 100: "exports"})
    [delayed] = [
        message
        for state in (State.DELAYED, State.READY)
        for each in broker.browser.scan("exports", state)
        if (message := broker.unpack(each).message).execute_at
    ][:1]
    worker = project.start(*celery, "worker", "-c", 1, env=env)
    worker.wait_for(lambda: broker.store.counts("exports_php").ready == 3)
    exported = [line.split()[-1] for line in worker.log.splitlines() if "Exported" in line]
    assert exported == ["urgent", "monthly", "nightly"]
    replies = Php(f"hermes://{directory}", {50: "exports_php"}).drain()
    assert [(each["type"], each["payload"]["report"]) for each in replies] == [
        ("report.ready", report) for report in exported
    ]
    assert replies[-1]["created"] >= delayed.execute_at
