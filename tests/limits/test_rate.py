import itertools

from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend

APP = """
@limited(Rate("{rate}", key="{{account}}"), name="call")
def call(account):
    note([account, time.time()])

@app.task(name="other")
def other():
    note(["other", time.time()])
"""


@each_backend("lines")
def test_starts_are_spaced_across_workers_with_no_burst(project, write_app):
    write_app(APP.format(rate="10/s"))
    client = project.client()
    for worker in [project.worker(wait=False) for _ in range(2)]:
        worker.wait_for_log(" ready.")
    for _ in range(21):
        client.send_task("call", ["a"])
    starts = sorted(moment for _, moment in project.wait_for_notes(21))
    # A busy machine can delay a start after its turn, but nothing can bring one forward.
    assert starts[-1] - starts[0] > 1.7
    assert all(later - earlier > 0.6 for earlier, later in zip(starts, starts[10:], strict=False))


@each_backend("lines", only=("disk", "redis"))
def test_each_waits_in_the_store_for_its_own_turn_through_a_restart(project, write_app, broker):
    write_app(APP.format(rate="1/h"))
    client = project.client()
    worker = project.worker()
    for name, args in [*[("call", ["a"])] * 4, ("call", ["b"]), ("other", [])]:
        client.send_task(name, args)
    assert [name for name, _ in project.wait_for_notes(3)] == ["a", "b", "other"]
    worker.stop()
    project.worker()
    client.send_task("call", ["a"])
    project.wait_until(lambda: broker.store.counts("celery").delayed == 4)
    turns = sorted(each.due for each in broker.browser.scan("celery", State.DELAYED))
    assert [round(b - a, -1) for a, b in itertools.pairwise([project.notes()[0][1], *turns])] == [3600] * 4


@each_backend("lines", only=("disk",))
def test_a_purge_gives_back_the_turns_that_its_messages_had_booked(project, write_app, broker):
    write_app(APP.format(rate="2/s"))
    client = project.client()
    project.worker()
    for _ in range(200):
        client.send_task("call", ["a"])
    project.wait_until(lambda: (counts := broker.store.counts("celery")).delayed > 100 and not counts.ready)
    client.control.purge()
    before = len(project.notes())
    for _ in range(3):
        client.send_task("call", ["a"])
    project.wait_for_notes(before + 3)
