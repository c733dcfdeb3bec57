"""Tasks that end in ways which Celery allows and few programs use. None may be held for ever, or lost."""

import sqlite3

import pytest
from celery.exceptions import TimeLimitExceeded

from kombu_hermes.stores.values import State

TASKS = """
    import errno, threading
    from celery import Task
    from celery.exceptions import Reject
    from celery.worker.request import Request
    from celery_hermes import Hermes

    hermes = Hermes(app)

    def first_time(name):
        if not os.path.exists(name):
            return open(name, "w").close() is None

    @app.task(name="other_app")
    def other_app():
        Celery("other", broker="memory://")

    @hermes.handler("handled")
    def handled(message):
        return "handled"

    @app.task(name="bare_throws", throws=KeyError)
    def bare_throws():
        raise KeyError("expected")

    class Requeuing(Task):
        def after_return(self, *args):
            if first_time("requeued"):
                raise Reject("again", requeue=True)

    class Translating(Task):
        def __call__(self):
            try:
                return super().__call__()
            except ValueError:
                raise KeyError("outer") from None

    class BadHook(Task):
        def on_retry(self, *args):
            raise RuntimeError("hook")

    @app.task(name="requeued_by_hook", base=Requeuing)
    def requeued_by_hook():
        note("ran")

    @app.task(name="translated", base=Translating)
    def translated():
        raise ValueError("inner")

    @app.task(name="bad_hook", base=BadHook, bind=True)
    def bad_hook(self):
        if not self.request.retries:
            raise self.retry(countdown=0)
        note("retried")

    @app.task(name="retrying", bind=True)
    def retrying(self):
        raise self.retry()

    @hermes.handler("calls_a_task")
    def calls_a_task(message):
        retrying()

    class TwoArguments(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    @app.task(name="unpicklable")
    def unpicklable():
        raise Reject(TwoArguments(1, 2), requeue=False)

    class SlowRequest(Request):
        def on_failure(self, *args, **kwargs):
            time.sleep(5)

    @app.task(name="slow_ending", Request=SlowRequest, time_limit=0.3)
    def slow_ending():
        raise ValueError

    @app.task(name="large")
    def large():
        return "x" * 5000

    @app.task(name="sleeps", time_limit=0.3)
    def sleeps():
        time.sleep(30)

    @app.task(name="full", soft_time_limit=0.3, bind=True)
    def full(self):
        write, until = self.backend.set_in_state, time.monotonic() + 1

        def refusing(*args):
            if time.monotonic() < until:
                raise OSError(errno.ENOSPC, "No space left")
            write(*args)

        self.backend.set_in_state = refusing
        raise ValueError
"""


@pytest.fixture
def start(project, disk_url):
    def start(pool, source=TASKS, **conf):
        project.write_app(source, disk_url, **{"result_backend": disk_url, "task_acks_late": True, **conf})
        project.worker(pool=pool, concurrency=1)
        return project.client()

    return start


@pytest.fixture
def reasons(project, disk_url, open_broker):
    """Wait for the queue to empty, and give the reason of each failed message by its type."""
    broker = open_broker(disk_url)

    def is_empty():
        counts = broker.store.counts("celery")
        return not (counts.ready or counts.delayed or counts.in_flight)

    def reasons():
        project.wait_until(lambda: is_empty() and is_empty())
        failed = broker.browser.scan("celery", State.FAILED)
        return {broker.unpack(each).message.type: each.failure.reason for each in failed}

    return reasons


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_each_ends_as_it_should(project, start, reasons, pool):
    app = start(pool)
    names = "bare_throws requeued_by_hook translated bad_hook calls_a_task unpicklable other_app handled"
    results = {name: app.send_task(name) for name in names.split()}
    with app.producer_or_acquire() as producer:
        producer.publish([[], [], {}], routing_key="celery", headers={"task": "large", "id": "list"})

    assert results["handled"].get(30) == "handled"
    assert sorted(project.wait_for_notes(3)) == ["ran", "ran", "retried"]
    found = reasons()
    assert found.keys() == {"translated", "calls_a_task", "unpicklable", "kombu.message"}
    assert found["translated"] == "KeyError: 'outer'"
    assert "keyword arguments" in found["kombu.message"]
    assert isinstance(results["bare_throws"].result, KeyError)
    assert {results[name].state for name in ("calls_a_task", "unpicklable")} == {"FAILURE"}


def test_gevents_time_limit_may_strike_during_the_ending(start, reasons):
    start("gevent").send_task("slow_ending")
    assert list(reasons()) == ["slow_ending"]


def test_a_soft_limit_during_the_wait_for_room_leaves_no_result_pending(start, reasons):
    result = start("prefork").send_task("full")
    assert (list(reasons()), result.state) == (["full"], "FAILURE")


def test_a_result_that_sql_will_never_take_is_not_waited_for(start, tmp_path):
    app = start("solo", result_backend=f"db+sqlite:///{tmp_path}/results.db")
    assert app.send_task("handled").get(30, interval=0.05) == "handled"
    database = sqlite3.connect(tmp_path / "results.db")
    database.execute(
        "CREATE TRIGGER too_long BEFORE UPDATE ON celery_taskmeta WHEN length(NEW.result) > 4000 "
        "BEGIN SELECT RAISE(ABORT, 'Data too long'); END"
    )
    database.close()

    app.send_task("large")

    assert app.send_task("handled").get(20, interval=0.05) == "handled"


def test_the_ledger_learns_of_a_plain_tasks_time_limit(project, start, reasons, tmp_path):
    source = TASKS.replace("Hermes(app)", f"Hermes(app, ledger='sqlite:///{tmp_path}/ledger.db')")
    with pytest.raises(TimeLimitExceeded):
        start("prefork", source).send_task("sleeps").get(30)
    reasons()

    listed = project.python("-c", "import app; print(*(row['status'] for row in app.hermes.ledger.find()))")
    assert listed.stdout == "error\n", listed.stderr


def test_a_handler_that_is_added_to_a_running_test_worker_gets_its_payload(project, disk_url):
    project.write_app(TASKS, disk_url, result_backend=disk_url)
    script = """if True:
        from celery.contrib.testing.worker import start_worker
        from app import app, hermes
        with start_worker(app, perform_ping_check=False) as worker:
            hermes.handler("late")(lambda message: message.payload)
            worker.reload()
            assert app.send_task("late", kwargs={"a": 1}).get(30) == {"a": 1}
    """
    done = project.python("-c", script)
    assert done.returncode == 0, done.stderr


def test_handlers_are_refused_a_pool_that_would_not_have_them(project, disk_url):
    project.write_app(TASKS, disk_url, worker_pool_start_method="spawn")
    worker = project.worker(pool="prefork", wait=False)
    assert worker.wait() == 1 and "worker_pool_start_method" in worker.log
