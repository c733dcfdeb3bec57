"""Every way in which a delivery can end, on each pool, with each write of it refused in turn."""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from kombu_hermes.stores.values import Item, State
from tests.store_fixtures import each_backend
from tests.worker.conftest import OPTIONS

PROCESSES, PREFETCH = 4, 8
ROOT = Path(__file__).parents[3]


class End(NamedTuple):
    """Where the message lies afterwards, if anywhere; its result; and how often its code ran."""

    place: str | None
    state: str
    runs: int


ENDS = {
    "success": End(None, "SUCCESS", 1),
    "failure": End("failed", "FAILURE", 1),
    "retry": End(None, "SUCCESS", 2),
    "reject": End("failed", "FAILURE", 1),
    "requeue": End(None, "SUCCESS", 2),
    "ignore": End(None, "PENDING", 1),
    "revoked": End(None, "REVOKED", 0),
    "expired": End(None, "REVOKED", 0),
    "soft_limit": End("failed", "FAILURE", 1),
    "hard_limit": End("failed", "FAILURE", 1),
    "killed": End(None, "SUCCESS", 2),
    "given_up": End("failed", "FAILURE", 2),
    "unreadable": End("failed", "PENDING", 0),
    "unknown": End("failed", "FAILURE", 0),
    "forwarded": End("php", "PENDING", 0),
}
#: A message that was acked before it ran cannot return to its queue, so it is kept in failed.
EARLY = {name: End("failed", "FAILURE", 1) for name in ("requeue", "killed", "given_up")}
HANDLER = {"ignore": ENDS["success"]}
ONLY_ON = {
    "soft_limit": ["prefork"],
    "hard_limit": ["prefork", "gevent"],
    "killed": ["prefork"],
    "given_up": ["prefork"],
}
OPTIONS_OF = {
    "soft_limit": {"soft_time_limit": 0.2},
    "hard_limit": {"time_limit": 0.2},
    "expired": {"expires": -1},
    "revoked": {"countdown": 0.01},
    "forwarded": {"queue": "normal"},
}


class Matrix:
    def __init__(self, project, queues, url, results, pool, kind):
        self._project, self._queues, self._home = project, queues, project.path
        options = OPTIONS | {"max_deliveries": 2}
        conf = {"task_acks_late": kind == "late", "task_reject_on_worker_lost": True, "worker_lost_wait": 0.1}
        conf |= {"result_backend": results, "worker_prefetch_multiplier": PREFETCH // PROCESSES}
        project.write_app("", url, options, **conf)
        self._client, self._task = project.client(), "handled" if kind == "handler" else "plain"
        ends = ENDS | {"late": {}, "early": EARLY, "handler": HANDLER}[kind]
        self.ends = {name: end for name, end in ends.items() if pool in ONLY_ON.get(name, [pool])}
        conf |= {"broker_url": url, "broker_transport_options": options}
        self.worker = project.start(
            *(sys.executable, "-m", "celery", "-A", "tests.worker.matrix.app", "worker", "-l", "info"),
            *("-P", pool, "-c", PROCESSES, "--without-mingle", "--without-gossip"),
            env={"MATRIX_HOME": str(self._home), "MATRIX_CONF": json.dumps(conf), "PYTHONPATH": str(ROOT)},
        )
        self.worker.wait_for_log(" ready.")

    def count(self, name):
        return (self._home / name).stat().st_size if (self._home / name).exists() else 0

    def send(self, ending, id):
        if ending == "unreadable":
            return self._queues.broker.store.put("celery", Item(id.encode(), 1.0))
        if ending == "revoked":
            self._queues.broker.records.set("revoked", id, "9e9")
        return self._client.send_task(
            ending if ending in ("unknown", "forwarded") else self._task,
            [ending],
            task_id=id,
            link=self._client.signature("after", [f"{id}.callback"], immutable=True),
            link_error=self._client.signature("after", [f"{id}.errback"], immutable=True),
            **OPTIONS_OF.get(ending, {}),
        )

    def run(self, cases):
        """Send each (ending, number of the write to refuse), and compare how it ends."""
        ids = {f"case-{ending}-{number}-": ending for ending, number in cases}
        for id, ending in ids.items():
            self.send(ending, id)
        expected = {id: self._expected(self.ends[ending]) for id, ending in ids.items()}

        def differences():
            places = self._places()
            found = {id: self._found(id, places) for id in ids}
            return {id: (found[id], expected[id]) for id in ids if found[id] != expected[id]}

        self._project.wait_until(lambda: self._is_quiet() and not differences(), 60, differences)

    def _expected(self, end):
        places = [end.place] if end.place else []
        return places, end.state, end.runs, int(end.state == "SUCCESS"), int(end.state == "FAILURE")

    def _found(self, id, places):
        state = self._client.backend.get_task_meta(id)["status"]
        return (
            places.get(id, []),
            state,
            *(self.count(f"{id}.{name}") for name in ("runs", "callback", "errback")),
        )

    def _places(self):
        places = {}
        for place, queue, state in [("failed", "celery", State.FAILED), ("php", "php", State.READY)]:
            for stored in self._queues.stored(queue, state):
                places.setdefault(re.search(rb"case-\w+-\d+-", stored.body)[0].decode(), []).append(place)
        return places

    def _is_quiet(self):
        return all(self._queues.counts_of(queue)[:3] == (0, 0, 0) for queue in ("celery", "normal"))

    def assert_whole(self, pool):
        """Every process takes a task, and the prefetch fills."""
        running = 1 if pool == "solo" else PROCESSES
        for _ in range(3 * PREFETCH):
            self._client.send_task("wait")
        self._project.wait_until(lambda: self.count("waiting") == running)
        # A green pool takes one more message and blocks on it, and a solo one blocks in the task.
        if pool in ("prefork", "threads"):
            self._project.wait_until(lambda: self._queues.counts_of("celery")[2] == PREFETCH)
        (self._home / "go").touch()
        self._project.wait_until(lambda: self.count("waiting") == 3 * PREFETCH)


def run_matrix(project, queues, url, disk_url, pool, kind):
    matrix = Matrix(project, queues, url, disk_url, pool, kind)
    # A message on its last chance runs alone, and those that are released for it would count one more write.
    crashing = [ending for ending in ("killed", "given_up") if ending in matrix.ends]
    for endings in ([each for each in matrix.ends if each not in crashing], *([each] for each in crashing)):
        matrix.run([(ending, 0) for ending in endings])
    writes = Counter({ending: matrix.count(f"case-{ending}-0-.writes") for ending in matrix.ends})
    cases = [(ending, number) for ending in matrix.ends for number in range(1, writes[ending] + 1)]

    matrix.run(cases)

    assert min(writes.values()) >= 1
    assert [case for case in cases if not matrix.count("case-{}-{}-.refused".format(*case))] == []
    matrix.assert_whole(pool)
    assert matrix.worker.stop() == 0


each_kind = pytest.mark.parametrize("kind", ["late", "early", "handler"])
POOLS = ["prefork", "solo", "threads", "gevent", "eventlet"]


@pytest.mark.timeout(300)
@each_kind
@pytest.mark.parametrize("pool", POOLS)
@each_backend(only=["disk"])
def test_work_ends_in_one_state_and_its_result_agrees(project, queues, url, disk_url, pool, kind):
    run_matrix(project, queues, url, disk_url, pool, kind)


@pytest.mark.long
@pytest.mark.timeout(300)
@each_kind
@pytest.mark.parametrize("pool", POOLS)
@each_backend(only=["redis"])
def test_the_same_on_redis(project, queues, url, disk_url, pool, kind):
    run_matrix(project, queues, url, disk_url, pool, kind)
