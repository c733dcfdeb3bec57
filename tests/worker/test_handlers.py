"""What becomes of a message whose handlers fail, hang or crash."""

import time

import pytest
from celery import chain

from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend

pytestmark = each_backend(only=["disk"])


def replay(queues):
    for each in queues.failed():
        assert queues.broker.browser.revive(each)


def test_only_the_handlers_that_failed_run_on_a_replay(project, write_app, queues):
    write_app(
        """
        @hermes.handler("job")
        def raises(message):
            note("raises")
            if not os.path.exists("fixed.gate"):
                raise KeyError("k")

        @hermes.handler("job", max_retries=3)
        def says_no(message):
            note("says_no")
            return os.path.exists("fixed.gate")

        @hermes.handler("job")
        def works(message):
            note("works")
        """
    )
    sent = queues.emit("job", {"n": 1})
    project.worker()
    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, 1))
    [failed] = queues.failed()
    assert failed.failure.reason == (
        "app.raises: KeyError: 'k'; app.says_no: HandlerFailed: The handler returned False"
    )
    assert 'raise KeyError("k")' in failed.failure.traceback
    assert queues.broker.unpack(failed).message == sent

    project.open_gate("fixed")
    replay(queues)

    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, 0) and len(project.notes()) == 5)
    assert project.notes() == ["raises", "says_no", "works", "raises", "says_no"]


def test_retries_follow_hermes_formula_and_can_retry(project, write_app, queues):
    write_app(
        """
        @hermes.handler("job", max_retries=25, can_retry=lambda message, error: isinstance(error, OSError))
        def job(message):
            raise (OSError if message.payload["passing"] else ValueError)("secret-free")
        """
    )
    passing, lasting = queues.emit("job", {"passing": True}), queues.emit("job", {"passing": False})
    original = queues.stored("normal", State.READY)
    before = time.time()
    worker = project.worker()

    project.wait_until(lambda: queues.counts_of() == (0, 1, 0, 1))

    [retry] = [queues.broker.unpack(each).message for each in queues.stored("normal", State.DELAYED)]
    assert (retry.id, retry.created, retry.payload, retry.retries) == (
        passing.id,
        passing.created,
        passing.payload,
        1,
    )
    assert before + 16 <= retry.execute_at <= time.time() + 45
    assert queues.failed()[0].body in [each.body for each in original if lasting.id.encode() in each.body]
    assert f"start id='{passing.id}' type='job' priority=100 retries=0" in worker.log
    assert f"retry id='{passing.id}' type='job' priority=100 retries=0" in worker.log
    assert f"failure id='{lasting.id}' type='job' priority=100 retries=0" in worker.log
    assert "passing'" not in worker.log


def test_the_original_is_kept_until_its_retry_is_stored(project, write_app, queues, directory):
    write_app(
        """
        @hermes.handler("job", max_retries=1, retry_delay=0)
        def job(message):
            note(message.retries)
            gate("broken")
            assert message.retries
        """
    )
    queues.emit("job")
    worker = project.worker()
    project.wait_for_notes(1)
    staging = directory / "normal" / "tmp"
    staging.rmdir()
    staging.touch()
    project.open_gate("broken")
    worker.wait_for_log("trying again")
    assert queues.counts_of() == (0, 0, 1, 0)

    staging.unlink()

    assert project.wait_for_notes(2) == [0, 1]
    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, 0))


@pytest.mark.smoke
def test_time_limits_count_as_failures_and_crashes_end_at_max_deliveries(project, write_app, queues):
    write_app(
        """
        app.conf.broker_transport_options["max_deliveries"] = 2

        @hermes.handler("hangs", time_limit=0.3, max_retries=1, retry_delay=0)
        def hangs(message):
            note(f"hangs {message.retries}")
            gate("never")

        @hermes.handler("crashes")
        def crashes(message):
            note("crashes")
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        worker_lost_wait=0.1,
    )
    queues.emit("hangs")
    worker = project.worker(pool="prefork")
    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, 1))
    # When two processes die together, Celery's pool may run a task again without saying so.
    project.wait_until(lambda: worker.log.count("exited with") == 2)
    queues.emit("crashes", priority=110)

    project.wait_until(lambda: queues.counts_of() == queues.counts_of("high") == (0, 0, 0, 1), 60)

    assert sorted(project.notes()) == ["crashes", "crashes", "hangs 0", "hangs 1"]
    assert "TimeLimitExceeded" in queues.failed()[0].failure.reason
    assert "max_deliveries" in queues.failed("high")[0].failure.reason


@pytest.mark.smoke
def test_celery_sees_a_handler_as_a_task(project, write_app, queues, url):
    write_app(
        """
        from celery import signals
        from celery.exceptions import Reject
        signals.task_success.connect(lambda sender, **_: note(sender.name), weak=False)

        @hermes.handler("double", rate_limit="100/s", max_retries=1, retry_delay=0)
        def double(message):
            assert message.retries
            return [2 * number for number in message.payload]

        @hermes.handler("rejects", max_retries=3)
        def rejects(message):
            raise Reject("not for us", requeue=False)

        @app.task(name="total")
        def total(numbers):
            return sum(numbers)
        """,
        result_backend=url,
        accept_content=["json", "pickle"],
    )
    client = project.client()
    project.worker()

    assert client.AsyncResult(queues.emit("double", [1, 2]).id).get(30) == [2, 4]
    assert client.send_task("double", [3], queue="high").get(30) == [6]
    assert client.send_task("double", [4], serializer="pickle").get(30) == [8]
    assert chain(client.signature("double", [1, 2]), client.signature("total"), app=client)().get(30) == 6
    assert project.wait_for_notes(5) == ["double"] * 4 + ["total"]
    [registered] = client.control.inspect(timeout=30, limit=1).registered().values()
    assert "double [rate_limit=100/s]" in registered
    queues.emit("rejects")
    assert "not for us" in project.wait_until(queues.failed)[0].failure.reason


def test_hooks_discard_messages_and_hear_of_errors(project, write_app, queues):
    write_app(
        """
        hermes.discard_when(lambda message: message.payload["skip"])
        hermes.on_error(lambda message, error: note([message.type, repr(error)]))

        @hermes.handler("handled")
        def handled(message):
            raise ValueError(1)

        @app.task(name="plain")
        def plain(skip):
            raise ValueError(2)
        """
    )
    for skip in (True, False):
        queues.emit("handled", {"skip": skip})
        queues.emit("plain", {"skip": skip})
    project.worker()

    assert project.wait_for_notes(2) == [["handled", "ValueError(1)"], ["plain", "ValueError(2)"]]
    project.wait_until(lambda: queues.counts_of() == (0, 0, 0, 2))
