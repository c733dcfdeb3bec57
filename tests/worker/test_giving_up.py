"""Messages that must end neither a worker nor one of its processes, and tasks that the worker gives up on."""

import json
import time

import pytest
from celery import chord, states
from kombu import Connection

from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend

pytestmark = each_backend(only=["disk"])

LATE = {"task_acks_late": True, "task_reject_on_worker_lost": True, "worker_lost_wait": 0.1}
APP = """
@app.task(name="echo")
def echo(value=None):
    return "ran"

@app.task(name="errback")
def errback(request, error, traceback):
    note(["errback", request.id])

@app.task(name="die")
def die():
    os.kill(os.getpid(), signal.SIGKILL)

@app.task(name="overrun", time_limit=0.5, acks_on_failure_or_timeout=False)
def overrun():
    note("overrun")
    gate("never")
"""


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.smoke
def test_deep_arguments_and_headers_cost_no_process(project, write_app, queues, url):
    write_app(APP, result_backend=url, **LATE)
    client = project.client()
    deep = [client.send_task("echo", [nested(500)]) for _ in range(2)]
    unpicklable = [client.send_task("echo", headers={"deep": nested(500)}) for _ in range(2)]
    later = [client.send_task("echo") for _ in range(20)]
    worker = project.worker(pool="prefork")

    assert [each.get(30) for each in deep + later] == ["ran"] * 22
    project.wait_until(lambda: all(each.ready() for each in unpicklable))
    failed = sum(each.failed() for each in unpicklable)  # How deep pickle can go depends on the Python.
    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, failed))
    assert worker.stop() == 0


@pytest.mark.smoke
@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_no_header_or_canvas_ends_the_worker(project, write_app, queues, url, pool):
    write_app(APP, result_backend=url, **LATE)
    client = project.client()
    results = [client.send_task("echo", time_limit="30s"), client.send_task("echo", soft_time_limit=[1])]
    headers = [
        {"timelimit": 5},
        {"timelimit": [10**400, None]},
        {"timelimit": [1, 2, 3]},
        {"stamped_headers": 7},
        {"expires": 7},
        {"eta": "soon"},
    ]
    with Connection(url) as connection:
        producer = connection.Producer(routing_key="celery")
        for number, each in enumerate(headers):
            producer.publish([[], {}, {}], headers={"task": "echo", "id": f"header-{number}", **each})
            results.append(client.AsyncResult(f"header-{number}"))
        for number, embed in enumerate([7, {"chain": 7}, {"callbacks": [7], "errbacks": 7}]):
            producer.publish([[], {}, embed], headers={"task": "echo", "id": f"embed-{number}"})
            results.append(client.AsyncResult(f"embed-{number}"))
    worker = project.worker(pool=pool)

    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, len(results)))

    assert [each.state for each in results] == [states.FAILURE] * len(results)
    assert sum("time limit" in each.failure.reason for each in queues.failed("celery")) == 5
    assert [client.send_task("echo").get(30) for _ in range(4)] == ["ran"] * 4
    assert worker.stop() == 0


def test_damaged_records_and_control_messages_do_not_end_the_worker(project, write_app, queues, url):
    write_app(APP, result_backend=url)
    for table in ("bindings:celery", "bindings:celery.pidbox", "bound:celery", "transient", "revoked"):
        queues.broker.records.set(table, "[7", "{")
    worker = project.worker(social=True)
    with Connection(url) as connection:
        for exchange in ("celeryev", "celery.pidbox"):
            for body in (7, {}, [7], {"type": 7, "hostname": []}):
                connection.Producer().publish(body, exchange=exchange, routing_key="worker.heartbeat")

    client = project.client()
    assert client.send_task("echo").get(30) == "ran"
    assert client.control.ping(timeout=30, limit=1)
    assert worker.stop() == 0


def test_if_a_worker_ends_all_the_same_the_delivery_in_hand_counts(project, write_app, queues, url):
    source = """
from celery import signals

@signals.task_received.connect
def end(**_):
    raise SystemExit(3)
"""
    write_app(APP + source + 'app.conf.broker_transport_options["max_deliveries"] = 2', result_backend=url)
    result = project.client().send_task("echo")

    assert [project.worker(wait=False).wait() for _ in range(2)] == [3, 3]
    project.worker()

    assert "max_deliveries" in project.wait_until(lambda: queues.failed("celery"))[0].failure.reason
    assert result.state == states.FAILURE


@pytest.mark.smoke
def test_a_task_that_is_given_up_fails_its_result_and_its_canvas(project, write_app, queues, url):
    write_app(APP + 'app.conf.broker_transport_options["max_deliveries"] = 2', result_backend=url, **LATE)
    client = project.client()
    results = [
        client.send_task(name, link_error=client.signature("errback"), serializer=serializer)
        for name, serializer in [("die", "json"), ("unknown", "json"), ("echo", "pickle")]
    ]
    joined = [
        chord([client.signature("echo"), client.signature(name)], client.signature("echo"), app=client)()
        for name in ("die", "unknown")
    ]
    project.worker(pool="prefork")

    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, 5), 90)

    assert [each.state for each in results + joined] == [states.FAILURE] * 5
    # The canvas of the third is inside a pickle that this app must not open.
    assert sorted(project.notes()) == sorted(["errback", each.id] for each in results[:2])


@pytest.mark.smoke
@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_plain_task_past_its_time_limit_fails_once(project, write_app, queues, url, pool):
    write_app(APP, result_backend=url, **LATE)
    client = project.client()
    result = client.send_task("overrun", link_error=client.signature("errback"))
    project.worker(pool=pool)

    [failed] = project.wait_until(lambda: queues.failed("celery"))

    assert "time limit of 0.5 s" in failed.failure.reason
    assert result.state == states.FAILURE
    assert project.notes() == ["overrun", ["errback", result.id]]


@pytest.mark.smoke
@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_time_limit_blames_the_running_handler_and_its_hook_holds_up_nothing(
    project, write_app, queues, url, pool
):
    write_app(
        """
        @hermes.on_error
        def slow_hook(message, error):
            note(["hook", type(error).__name__])
            gate("hook")

        @hermes.handler("job", max_retries=1, retry_delay=0, time_limit=1)
        def finishes(message):
            note("finishes")

        @hermes.handler("job", max_retries=1, retry_delay=0)
        def hangs(message):
            note(["hangs", message.retries])
            if not message.retries:
                gate("never")

        @hermes.handler("job")
        def never_started(message):
            note(["last", message.retries])

        hermes.handler("other")(lambda message: note("other"))
        """,
        result_backend=url,
    )
    result = project.client().AsyncResult(queues.emit("job").id)
    project.worker(pool=pool)
    assert project.wait_for_notes(3) == ["finishes", ["hangs", 0], ["hook", "TimeLimitExceeded"]]

    queues.emit("other")
    assert project.wait_for_notes(4)[3] == "other"
    project.open_gate("hook")

    project.wait_until(lambda: len(project.notes()) >= 6 and queues.counts_of() == (0, 0, 0, 0))
    assert sorted(project.notes()[4:]) == [["hangs", 1], ["last", 0]]
    assert result.state == states.SUCCESS


def test_a_worker_that_has_lost_its_claim_stores_no_retry(project, write_app, queues, directory):
    write_app(
        """
        @hermes.handler("job", max_retries=1, retry_delay=1000)
        def job(message):
            note("running")
            gate("lost")
            raise ValueError

        hermes.handler("other")(lambda message: note("other"))
        """
    )
    queues.emit("job")
    project.worker()
    project.wait_for_notes(1)
    while claims := list((directory / "normal" / "processing").iterdir()):
        claims[0].unlink(missing_ok=True)  # As if another worker had rescued it, and finished it.
        time.sleep(0.01)
    project.open_gate("lost")
    queues.emit("other")

    project.wait_for_notes(2)

    assert queues.stored("normal", State.DELAYED) == []


def test_a_task_that_celery_retries_after_its_exit_is_not_kept_as_failed(project, write_app, queues, url):
    pytest.importorskip("celery", "5.7", reason="retry_on_worker_lost is new in this release.")
    exits_once = """
@app.task(name="exit", bind=True, retry_on_worker_lost=True, default_retry_delay=0)
def exits(self):
    if not self.request.retries:
        raise SystemExit(3)
    return "ran"
"""
    write_app(exits_once, result_backend=url)
    worker = project.worker(pool="prefork")

    assert project.client().send_task("exit").get(30) == "ran"
    assert worker.stop() == 0
    assert queues.counts_of("celery") == (0, 0, 0, 0)
