"""Plain tasks that end in FAILURE stay in failed, for a replay."""

import json

import pytest
from celery import chain, chord, states

from tests.store_fixtures import each_backend

APP = """
@app.task(name="fragile")
def fragile(value=1):
    note("fragile")
    if not os.path.exists("fixed.gate"):
        raise KeyError("broken")
    return value

@app.task(name="late", acks_late=True)
def late():
    note("late")
    raise KeyError("broken")

@app.task(name="retried", autoretry_for=[KeyError], max_retries=2, default_retry_delay=0)
def retried():
    note("retried")
    raise KeyError("broken")

@app.task(name="expected", throws=(KeyError,))
def expected():
    note("expected")
    raise KeyError("expected")

@app.task(name="exempt", keep_failed=False)
def exempt():
    note("exempt")
    raise KeyError("exempt")

@app.task(name="rejected", acks_late=True, acks_on_failure_or_timeout=False)
def rejected():
    note("rejected")
    raise KeyError("rejected")

@app.task(name="then")
def then(value):
    return ["then", value]
"""
on_disk = each_backend(only=["disk"])


def keeping(seconds):
    return f'{APP}\napp.conf.broker_transport_options["keep_failed"] = {seconds}'


def replay(project, *filters):
    done = project.celery("-A", "app", "hermes", "replay", "--yes", "--json", *filters)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["done"], done.stderr


@pytest.mark.smoke
@each_backend()
def test_a_failure_is_kept_once_unless_it_is_expected_or_exempt(project, write_app, queues, backend):
    write_app(APP)
    for name in ("expected", "exempt", "fragile", "late", "retried"):
        project.client().send_task(name)
    worker = project.worker(pool="prefork")

    project.wait_for_notes(7)
    project.wait_until(lambda: queues.counts_of("celery")[3] >= 3)

    assert worker.stop() == 0
    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, 3))
    for each in queues.failed("celery") if backend.has("browser") else ():
        assert each.failure.reason == "KeyError: 'broken'"
        assert 'raise KeyError("broken")' in each.failure.traceback


@on_disk
def test_an_app_that_imports_nothing_of_ours_keeps_and_replays_its_failures(project, queues, url):
    project.write_app(APP, url)
    project.client().send_task("fragile")
    project.worker()
    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, 1))
    project.open_gate("fixed")

    assert replay(project)[0] == 1
    assert project.wait_for_notes(2) == ["fragile"] * 2


@each_backend("expiry")
def test_a_kept_failure_expires_and_a_rejected_one_stays(project, write_app, queues):
    write_app(keeping(3))
    for name in ("fragile", "late"):
        project.client().send_task(name)
    project.worker()
    project.wait_until(lambda: queues.counts_of("celery")[3] == 2)

    project.client().send_task("rejected")
    project.wait_for_notes(3)

    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, 1))


@on_disk
def test_0_keeps_none(project, write_app, queues):
    write_app(keeping(0))
    for name in ("fragile", "late", "rejected"):
        project.client().send_task(name)
    worker = project.worker()
    project.wait_for_notes(3)

    assert worker.stop() == 0
    assert [each.failure.reason for each in queues.failed("celery")] == ["KeyError: 'rejected'"]


@pytest.mark.smoke
@on_disk
def test_a_replayed_chain_goes_on_and_replayed_parts_complete_their_chord(project, write_app, queues, url):
    write_app(APP, result_backend=url)
    client = project.client()
    fragile, then = (lambda number: client.signature("fragile", [number])), client.signature("then")
    linked = chain(fragile(0), then.clone(), app=client)()
    joined = chord([fragile(1), client.signature("then", [2]), fragile(3)], then.clone(), app=client)()
    project.worker()
    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, 3))
    assert joined.state == states.FAILURE

    project.open_gate("fixed")
    assert replay(project) == (3, "        3 failed in celery\n")

    def value(result):
        meta = client.backend.get_task_meta(result.id, cache=False)
        return meta["status"] == states.SUCCESS and meta["result"]

    assert project.wait_until(lambda: value(linked)) == ["then", 0]
    assert project.wait_until(lambda: value(joined)) == ["then", [1, ["then", 2], 3]]


@on_disk
def test_replay_says_when_a_part_cannot_complete_its_chord(project, write_app, queues, redis_url):
    write_app(APP, result_backend=redis_url.removeprefix("hermes-"))
    client = project.client()
    chord([client.signature("fragile")] * 2, client.signature("then"), app=client)()
    project.worker()
    project.wait_until(lambda: queues.counts_of("celery") == (0, 0, 0, 2))

    assert "2 messages cannot complete their chord" in replay(project, "--dry-run")[1]
