import itertools
import os
import signal

import pytest

from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend

on_disk = each_backend("lines", only=("disk",))

SYNC = """
@limited(Concurrency({limit}, key="{{customer}}"), name="sync", reject_on_worker_lost=True)
def sync(customer, number=0, wait=None):
    note(["start", customer, number, os.getpid()])
    gate(wait) if wait else time.sleep(0.02)
    note(["end", customer, number, os.getpid()])
"""


def started(project, customer):
    return [each[2] for each in project.notes() if each[:2] == ["start", customer]]


def most_at_once(project, customer):
    steps = (1 if each[0] == "start" else -1 for each in project.notes() if each[1] == customer)
    return max(itertools.accumulate(steps))


def wait_for_blocked(project, broker, count, queue="celery"):
    project.wait_until(
        lambda: broker.store.counts(queue).blocked == count, explain=lambda: broker.store.counts(queue)
    )


@each_backend("lines", quick=("disk", "redis", "laravel", "laravel_sql"))
def test_workers_share_a_limit_and_a_hot_key_starves_nobody(project, write_app, broker, command):
    write_app(SYNC.format(limit=1))
    client = project.client()
    workers = [project.worker(pool=pool, wait=False) for pool in ("prefork", "threads")]
    for worker in workers:
        worker.wait_for_log(" ready.")
    first = client.send_task("sync", ["hot", 0, "go"])
    project.wait_for_notes(1)
    for number in range(1, 31):
        client.send_task("sync", kwargs={"number": number, "customer": "hot"})
    client.send_task("sync", ["cold"])
    project.wait_for_notes(3)
    wait_for_blocked(project, broker, 30)
    [row] = [each for each in command("limits", "--json") if each["key"] == "hot"]
    assert (row["name"], row["running"], row["blocked"]) == ("sync", 1, 30)
    assert [each["id"] for each in row["holders"]] == [first.id]
    project.open_gate("go")
    project.wait_for_notes(64)
    assert most_at_once(project, "hot") == 1
    assert started(project, "hot") == list(range(31))
    project.wait_until(lambda: not broker.records.all("slots"))
    assert broker.store.lines.names("celery") == []


@on_disk
def test_a_wider_limit_is_used_in_full_and_never_passed(project, write_app, broker):
    write_app(SYNC.format(limit=3))
    client = project.client()
    for number in range(40):
        client.send_task("sync", ["a", number, "go" if number < 8 else None])
    for _ in range(2):
        project.worker(pool="threads", concurrency=4, wait=False)
    wait_for_blocked(project, broker, 37)
    project.wait_for_notes(3)
    project.open_gate("go")
    project.wait_for_notes(80)
    assert most_at_once(project, "a") == 3


@each_backend("lines", only=("disk", "redis"), quick=("disk",))
@pytest.mark.parametrize("victim", ["child", pytest.param("worker", marks=pytest.mark.long)])
def test_a_killed_holder_frees_its_slot_once_and_runs_again_first(project, write_app, broker, victim):
    write_app(SYNC.format(limit=1))
    client = project.client()
    worker = project.worker(pool="prefork" if victim == "child" else "threads")
    for number in range(4):
        client.send_task("sync", ["a", number, "go"])
    wait_for_blocked(project, broker, 3)
    os.kill(project.wait_for_notes(1)[0][3], signal.SIGKILL)
    if victim == "worker":
        worker.wait()
        project.worker(pool="threads")
    project.wait_for_notes(2, timeout=60)
    wait_for_blocked(project, broker, 3)
    assert len(project.notes()) == 2
    project.open_gate("go")
    project.wait_for_notes(9)
    assert started(project, "a") == [0, 0, 1, 2, 3]


@on_disk
@pytest.mark.parametrize(
    "change", ["raised", *(pytest.param(each, marks=pytest.mark.long) for each in ("removed", "rekeyed"))]
)
def test_a_deploy_that_changes_the_limit_strands_nothing(project, write_app, broker, change):
    write_app(SYNC.format(limit=1))
    client = project.client()
    worker = project.worker(pool="threads")
    for number in range(4):
        client.send_task("sync", ["a", number, "go"])
    wait_for_blocked(project, broker, 3)
    project.wait_for_notes(1)
    worker.kill()
    write_app(
        {
            "raised": SYNC.format(limit=4),
            "removed": SYNC.format(limit=1).replace('Concurrency(1, key="{customer}"), ', ""),
            "rekeyed": SYNC.format(limit=1).replace("{customer}", "{number}"),
        }[change]
    )
    project.worker(pool="threads", concurrency=4)
    project.wait_until(lambda: sorted(started(project, "a")) == [0, 0, 1, 2, 3])
    project.open_gate("go")


@on_disk
def test_phps_messages_are_bound_and_go_to_php_when_the_handler_has_gone(project, write_app, broker, run):
    hermes = 'hermes = Hermes(app, forward_to="php")\n'
    handler = """
@hermes.handler("invoice.send", limits=[Concurrency(1, key="{tenant}")])
def send(message):
    note(message.payload["tenant"])
    gate("go")
"""
    write_app(hermes + handler)
    run('for tenant in "aaab": hermes.emit("invoice.send", {"tenant": tenant})')
    worker = project.worker(pool="threads", concurrency=4)
    wait_for_blocked(project, broker, 2, "hermes")
    assert sorted(project.wait_for_notes(2)) == ["a", "b"]
    worker.kill()
    write_app(hermes)
    project.worker()
    project.wait_until(lambda: broker.store.counts("php").ready == 4)


@each_backend("lines", only=("disk", "redis"), quick=("redis",))
def test_failure_revoke_expiry_and_cancel_each_let_the_next_one_run(project, write_app, broker, command):
    write_app("""
        @limited(Concurrency(1), name="step", bind=True)
        def step(self, name):
            note(name)
            gate("go")
            if name == "fails":
                raise ValueError
            if name == "retries" and not self.request.retries:
                raise self.retry(countdown=0)
    """)
    client = project.client()
    project.worker(pool="threads")
    client.send_task("step", ["fails"])
    project.wait_for_notes(1)
    revoked, cancelled = (client.send_task("step", [name]) for name in ("revoked", "cancelled"))
    client.send_task("step", ["expired"], expires=0.5)
    client.send_task("step", ["retries"])
    client.send_task("step", ["last"])
    wait_for_blocked(project, broker, 5)
    client.control.revoke(revoked.id, reply=True, limit=1, timeout=20)
    command("cancel", "--id", cancelled.id, "--yes")
    project.open_gate("go")
    assert project.wait_for_notes(4) == ["fails", "retries", "last", "retries"]


@each_backend("lines", only=("disk", "redis", "laravel"), quick=("laravel",))
def test_a_purge_takes_the_line_and_leaves_the_holder_its_slot(project, write_app, broker, cli, url):
    write_app(SYNC.format(limit=1))
    client = project.client()
    project.worker(pool="threads")
    holder = client.send_task("sync", ["a", 0, "go"])
    project.wait_for_notes(1)
    for number in range(1, 4):
        client.send_task("sync", ["a", number])
    wait_for_blocked(project, broker, 3)
    assert cli(url, "limits").out.split("\n")[1].split()[:7] == ["sync", "a", "1", "of", "1", "3", holder.id]
    assert client.control.purge() == 3
    client.send_task("sync", ["a", 4])
    wait_for_blocked(project, broker, 1)
    project.open_gate("go")
    project.wait_until(lambda: len(project.notes()) == 4 and not broker.records.all("slots"))
    assert started(project, "a") == [0, 4]


@on_disk
def test_a_task_with_no_limits_touches_none_of_their_records(project, write_app):
    spy = """
import threading
from kombu_hermes.stores.filesystem.records import FileRecords

def spying(method):
    def call(self, table, *args):
        if table in ("slots", "rates", "turns", "places", "unique"):
            if threading.current_thread() is threading.main_thread():
                note(table)
        return method(self, table, *args)
    return call

for name in ("get", "set", "swap", "delete", "all"):
    setattr(FileRecords, name, spying(getattr(FileRecords, name)))

@app.task(name="plain")
def plain():
    note("plain")
"""
    write_app(SYNC.format(limit=1) + spy)
    client = project.client()
    for name, args in [("plain", []), ("plain", []), ("plain", []), ("sync", ["a"])]:
        client.send_task(name, args)
    project.worker("--prefetch-multiplier=1", concurrency=1)
    project.wait_until(lambda: "slots" in project.notes())
    assert project.notes()[:3] == ["plain"] * 3


@on_disk
def test_any_text_is_a_key_and_a_key_that_cannot_be_computed_fails_its_message(project, write_app, broker):
    write_app("""
        @limited(Concurrency(1, key="{order[customer]}"), Rate("1000/s", key="{order[customer]}"), name="t")
        def ship(order):
            note(len(order["customer"]))
    """)
    client = project.client()
    keys = ["../../x", "\0\n", "é" * 100_000, "", *map(str, range(50))]
    client.send_task("t", [{"password": "hunter2"}])
    for key in keys:
        client.send_task("t", [{"customer": key}])
    project.worker()
    assert project.wait_for_notes(len(keys)) == list(map(len, keys))
    [failed] = project.wait_until(lambda: list(broker.browser.scan("celery", State.FAILED)))
    assert "cannot be computed: KeyError: 'customer'" in failed.failure.reason
    assert "hunter2" not in failed.failure.reason
    project.wait_until(lambda: not any(map(broker.records.all, ("slots", "rates", "turns", "places"))))


@on_disk
def test_tasks_share_a_limit_by_name_and_two_limits_do_not_deadlock(project, write_app):
    write_app("""
        def work(name):
            note(["start", "both", name]); time.sleep(0.01); note(["end", "both", name])
        x, y = Concurrency(1, name="x"), Concurrency(1, name="y")
        limited(x, y, name="one")(work)
        limited(y, x, name="other")(work)
    """)
    client = project.client()
    for number in range(30):
        client.send_task(["one", "other"][number % 2], [number])
    for _ in range(2):
        project.worker(pool="threads", wait=False)
    project.wait_for_notes(60)
    assert most_at_once(project, "both") == 1


@on_disk
def test_a_line_keeps_the_order_of_a_bulk_send_and_of_a_message_released_early(
    project, write_app, broker, run, command
):
    write_app(SYNC.format(limit=1))
    run("""
        from celery_hermes import delay_many
        delay_many(sync, [("a", number, "go") for number in range(10)])
        sync.apply_async(["a", 10], countdown=86400)
    """)
    project.worker(pool="threads")
    wait_for_blocked(project, broker, 9)
    assert all(map(broker.browser.revive, list(broker.browser.scan("celery", State.DELAYED))))
    wait_for_blocked(project, broker, 10)
    project.client().send_task("sync", ["a", 11])
    wait_for_blocked(project, broker, 11)
    project.open_gate("go")
    project.wait_for_notes(24)
    assert started(project, "a") == list(range(12))


@on_disk
def test_the_copies_and_the_slot_that_a_shadow_has_left_do_not_stand_before_real_messages(
    project, write_app, broker, run
):
    source = """
        hermes = Hermes(app, forward_to="php")

        @hermes.handler("order", limits=[Concurrency(1)], shadow={})
        def order(message):
            note(message.payload)
            gate("go")
    """
    write_app(source.format(True))
    run('for _ in range(40): hermes.emit("order", ["copy"])')
    worker = project.worker(pool="threads", concurrency=4)
    wait_for_blocked(project, broker, 39, "celery-shadow")
    project.wait_for_notes(1)
    worker.kill()
    write_app(source.format(False))
    project.open_gate("go")
    run('hermes.emit("order", ["real"])')
    project.worker()
    assert project.wait_for_notes(2) == [["copy"], ["real"]]
