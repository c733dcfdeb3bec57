import pytest

from tests.store_fixtures import each_backend

on_disk = each_backend("lines", only=("disk",))

APP = """
@limited(Unique(key="{report}", until=UNTIL), *MORE, name="rebuild", bind=True)
def rebuild(self, report, action=None):
    note([report, self.request.id])
    if action == "wait":
        gate("go")
    if action == "fail":
        raise ValueError
    if action == "retry" and not self.request.retries:
        raise self.retry(countdown=0)
"""


def source(until="end", more="[]"):
    return APP.replace("UNTIL", repr(until)).replace("MORE", more)


@each_backend("lines", quick=("disk", "redis"))
def test_sixteen_senders_at_one_moment_queue_one_message(write_app, run, broker):
    write_app(source())
    ids = run("""
        app.send_task("other", queue="other")  # So that the senders have nothing left to import.
        start = time.time() + 1
        for _ in range(16):
            if not os.fork():
                time.sleep(max(start - time.time(), 0))
                os.write(1, f"{rebuild.delay('sales').id}\\n".encode())
                os._exit(0)
        for _ in range(16):
            os.wait()
    """)
    assert (len(ids), len(set(ids))) == (16, 1)
    assert broker.store.counts("celery").ready == 1


@on_disk
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_sender_that_is_killed_leaves_no_key_without_a_message(project, write_app, run, broker, is_stored):
    write_app(source())
    die = f"""
from app import *
from celery import signals
signals.{"after" if is_stored else "before"}_task_publish.connect(lambda **_: os._exit(9), weak=False)
rebuild.apply_async(["sales"], task_id="first")
"""
    assert project.python("-c", die).returncode == 9
    assert (run("print(rebuild.delay('sales').id)") == ["first"]) is is_stored
    assert broker.store.counts("celery").ready == 1


@each_backend("lines", only=("disk", "redis"), quick=("disk",))
def test_a_key_is_free_once_its_message_has_gone_however_it_went(write_app, run):
    write_app(source())
    freed = run("""
        from celery.bin.celery import celery
        from celery.contrib.testing.app import setup_default_app
        import contextlib, io

        def hermes(*args):
            with contextlib.redirect_stdout(io.StringIO()):
                celery.main(["-A", "app", "hermes", *args, "--yes"], standalone_mode=False)

        ways = {
            "kept": lambda id: None,
            "cancel": lambda id: hermes("cancel", "--id", id),
            "move": lambda id: hermes("move", "--id", id, "--to-url", "hermes://./elsewhere"),
            "revoke": app.control.revoke,
            "expiry": lambda id: time.sleep(0.3),
            "purge": lambda id: app.control.purge(),
        }
        for way, remove in ways.items():
            for _ in range(300 * (way == "cancel")):  # More than a sender looks through.
                app.send_task("other")
            first = rebuild.apply_async([way], expires=0.2 if way == "expiry" else None).id
            remove(first)
            if rebuild.delay(report=way).id != first:
                print(way)
    """)
    assert freed == ["cancel", "move", "revoke", "expiry", "purge"]


@on_disk
def test_a_retry_a_canvas_and_a_replay_are_never_duplicates(project, write_app, run, command, url, broker):
    write_app(source(), result_backend=url)
    project.worker()
    run("""
        from celery import chain, group
        rebuild.delay("retried", "retry").get(20)
        group(rebuild.s("member"), rebuild.s("member")).delay().get(20)
        chain(rebuild.si("link"), rebuild.si("link")).delay().get(20)
        for _ in range(2):
            rebuild.delay("again").get(20)
            rebuild.delay("failed", "fail").get(20, propagate=False)
    """)
    project.wait_until(lambda: broker.store.counts("celery").failed == 2)
    command("replay", "--type", "rebuild", "--yes")
    reports = sorted(report for report, _ in project.wait_for_notes(12))
    assert reports == sorted(["retried", "member", "link", "again", "failed", "failed"] * 2)
    project.wait_until(lambda: not broker.records.all("unique"))


@on_disk
def test_a_chords_body_and_a_replay_run_though_a_newer_call_has_the_key(
    project, write_app, run, cli, url, broker
):
    write_app(source(), result_backend=url)
    project.worker()
    run("""
        from celery import chord
        rebuild.delay("sales", "fail").get(20, propagate=False)
        newer = rebuild.apply_async(["sales"], countdown=3600).id
        chord([rebuild.si("sales")] * 2, rebuild.si("sales")).delay().get(20)
        assert rebuild.s("sales").delay().id == newer
    """)
    cli(url, "replay", "--yes")
    notes = project.wait_for_notes(5)
    assert notes[0] == notes[4]
    project.wait_until(lambda: broker.store.counts("celery").failed == 1)
    assert len(broker.records.all("unique")) == 1


@on_disk
@pytest.mark.parametrize(("until", "runs"), [pytest.param("end", 1, marks=pytest.mark.long), ("start", 2)])
def test_until_start_lets_one_wait_while_one_runs(project, write_app, run, broker, until, runs):
    write_app(source(until, "[Concurrency(1)]"))
    project.worker(pool="threads")
    ids = run("print(rebuild.delay('a', 'wait').id)")
    project.wait_for_notes(1)
    ids += run("for _ in range(3): print(rebuild.delay('a').id)")
    project.open_gate("go")
    project.wait_until(lambda: not broker.records.all("unique"))
    assert [id for _, id in project.wait_for_notes(runs)] == list(dict.fromkeys(ids))
    assert len(set(ids)) == runs


@each_backend("lines", only=("disk", "redis", "laravel"), quick=("disk",))
def test_a_handlers_duplicate_is_told_by_its_whole_payload(project, write_app, run, broker):
    write_app("""
        hermes = Hermes(app)
        hermes.handler("index", limits=[Unique()])(lambda message: note(message.payload))
    """)
    emit = "for each in ({'a': 1, 'b': 2}, {'b': 2, 'a': 1}, {'a': 2}): print(hermes.emit('index', each).id)"
    first, same, other = run(emit)
    assert first == same != other
    project.worker()
    assert project.wait_for_notes(2) == [{"a": 1, "b": 2}, {"a": 2}]
    project.wait_until(lambda: not broker.records.all("unique"))


@on_disk
def test_a_message_that_fails_before_it_runs_frees_its_key_at_once(project, write_app, run, broker):
    no_sweep = "import celery_hermes.limits.unique as u\nu.sweep = id\n"
    write_app(source(more='[Concurrency(1, key="{report[name]}")]') + no_sweep)
    run("rebuild.delay('sales')")
    project.worker()
    project.wait_until(lambda: broker.store.counts("celery").failed == 1)
    project.wait_until(lambda: not broker.records.all("unique"), timeout=10)


@on_disk
def test_limits_hold_in_celerys_protocol_1(project, write_app, run, broker):
    write_app(source(more='[Rate("1/h")]'), task_protocol=1)
    first, same, other = run("for report in 'aab': print(rebuild.delay(report).id)")
    assert first == same != other
    project.worker()
    project.wait_until(lambda: project.notes() and broker.store.counts("celery").delayed == 1)
    assert project.notes() == [["a", first]]
