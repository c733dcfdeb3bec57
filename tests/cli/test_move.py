import itertools
import json
import os
import signal
import time

import pytest
from celery import Celery

from kombu_hermes import Message, SerializeError, StoreUnavailable
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.filesystem.store import FilesystemStore
from kombu_hermes.stores.values import Failure, Item
from kombu_hermes.transport.routing import revokes
from tests.store_fixtures import each_backend
from tests.support.processes import free_port
from tests.support.project import close_pools
from tests.support.waiting import wait_until


@pytest.fixture
def other(queues_at, tmp_path):
    return queues_at(f"hermes://{tmp_path}/other")


@pytest.fixture
def before_put(monkeypatch):
    def patch(action):
        put = FilesystemStore.put
        monkeypatch.setattr(FilesystemStore, "put", lambda *args: (action(), put(*args)))
        monkeypatch.setattr(FilesystemStore, "put_many", Store.put_many)

    return patch


def revoke(queues, id):
    app = queues.app()
    app.control.revoke(id)
    close_pools(app)


def contents(queues):
    return {row.pop("id"): row for row in queues.run("show", "--json").json}


@each_backend("browser")
def test_a_round_trip_keeps_state_priority_due_time_and_reason(queues, other):
    other.put("ready", "high", payload={"n": 1})
    other.put("delayed", "high", delay=3600)
    other.put("failed", failure="It broke")
    other.put("private", "celery", lane=7, delay=60)
    before = contents(other)
    for source, target in ((other, queues), (queues, other)):
        assert source.run("move", "--to-url", target.url, "--yes").out == "Moved 4 messages.\n"
        assert source.run("list", "--json").json == []
        assert contents(target) == {
            id: row | {"due": row["due"] and pytest.approx(row["due"], abs=1)} for id, row in before.items()
        }


@each_backend("browser")
def test_a_move_within_one_store_keeps_every_state(queues):
    queues.one_in_each_state()
    result = queues.run("move", "--to-queue", "high", "--yes")
    assert (queues.counts_of(), queues.counts_of("high")) == ((0, 0, 1, 0), (1, 1, 0, 1))
    assert "1 message in flight" in result.err


def test_the_same_format_keeps_the_bytes_even_if_unreadable(disk, redis, redis_url):
    bodies = {b'{ "message": {"id":1, "type":"a", "created":"0.5 1700000000"}, "trace": 1}', b"\xff"}
    for body in bodies:
        disk.put_bytes(body, "high")
    disk.run("move", "--to-url", redis_url, "--yes")  # The priorities carry over.
    assert {each.body for each in redis.stored("ready", "high")} == bodies


def test_laravel_jobs_keep_their_bytes_between_queues_and_servers(queues_at, laravel_url, redis_client):
    # Decoding and encoding again would change the spacing, the long number and the empty list.
    job = b'{"uuid":"%b", "job":"Mail@send","data":{"n":12345678901234567890,"to":[]},"attempts":0,"tags":[]}'
    source, far = queues_at(laravel_url), queues_at(laravel_url.replace("/0?", "/2?"))
    due = int(time.time()) + 3600
    source.put_bytes(job % b"failed", "emails")
    source.store.fail(source.store.claim(["emails"], 1, fresh=True)[0], Failure("why"))
    redis_client.rpush("laravel_database_queues:emails", job % b"1", job % b"2")
    redis_client.zadd("laravel_database_queues:emails:delayed", {job % b"later": due})

    assert "Warning" not in source.run("move", "--queue", "emails", "--to-queue", "mail", "--yes").err
    assert redis_client.lrange("laravel_database_queues:mail", 0, -1) == [job % b"1", job % b"2"]
    source.run("move", "--to-url", far.url, "--yes")
    assert [each.body for each in far.stored("ready", "mail")] == [job % b"1", job % b"2"]
    assert [(each.body, each.due) for each in far.stored("delayed", "mail")] == [(job % b"later", due)]
    assert [each.body for each in far.stored("failed", "mail")] == [job % b"failed"]
    assert source.counts_of("emails") == source.counts_of("mail") == (0, 0, 0, 0)


def test_what_is_no_laravel_job_is_not_doubled(queues_at, laravel_url):
    laravel = queues_at(laravel_url)
    laravel.put_bytes(b"not json")
    laravel.run("move", "--to-queue", "high", "--yes", status=1)
    assert (laravel.counts_of(), laravel.counts_of("high")) == ((0, 0, 0, 1), (0, 0, 0, 0))


def test_a_dry_run_tells_of_a_change_of_format_a_queue_hidden_from_php_and_a_dead_target(disk, redis_url):
    disk.put(queue="exports")
    assert "not PHP's" in disk.run("move", "--to-url", redis_url, "--dry-run").err
    laravel_url = redis_url.replace("hermes-", "laravel-")
    assert "rewritten" in disk.run("move", "--to-url", laravel_url, "--dry-run").err
    dead = f"hermes-redis://127.0.0.1:{free_port()}"
    assert "Cannot reach" in disk.run("move", "--to-url", dead, "--dry-run", status=1).err


@pytest.mark.xdist_group("rabbitmq")
def test_a_due_time_that_only_the_body_knows_is_kept(queues_at, rabbit, other):
    source = queues_at(rabbit.url())
    source.store.declare("normal")
    rabbit.publish("normal", source.broker.pack("normal", Message("job", execute_at=4102444800)).body)
    source.run("move", "--to-url", other.url, "--yes")
    assert [each.due for each in other.stored("delayed")] == [4102444800]


def test_a_delayed_message_goes_where_php_will_find_it(disk, redis, redis_client):
    body = disk.put(delay=3600)
    disk.run("move", "--to-url", redis.url, "--yes")
    assert redis_client.zrange("hermes_schedule", 0, -1) == [body]


def test_a_replayed_message_is_not_put_off_again(disk, other):
    disk.put(delay=3600)
    disk.run("replay", "--state", "delayed", "--yes")
    disk.run("move", "--to-url", other.url, "--yes")
    assert other.counts_of() == (1, 0, 0, 0)


def test_order_is_kept_on_disk(disk, other):
    bodies = [disk.put(age=100 - number) for number in range(20)]
    disk.run("move", "--to-url", other.url, "--yes")
    assert [claim.body for claim in other.store.claim(["normal"], 20, fresh=True)] == bodies


def test_the_number_picks_the_targets_queue(disk, open_broker, tmp_path):
    disk.put(queue="high")
    target = f"hermes://{tmp_path}/new?priorities="
    assert (
        "no queue for priority 110" in disk.run("move", "--to-url", target + "100:a", "--yes", status=1).err
    )
    disk.run("move", "--to-url", target + "110:urgent", "--dry-run")
    assert not (tmp_path / "new").exists()
    disk.run("move", "--to-url", target + "110:urgent", "--yes")
    assert open_broker(target + "110:urgent").store.counts("urgent").ready == 1


def test_a_queue_is_not_moved_onto_itself_under_any_name(disk, redis, directory, tmp_path, redis_client):
    (tmp_path / "link").symlink_to(directory)
    for queues, alias in ((disk, f"hermes://{tmp_path}/link"), (redis, redis.url.replace("/0?", "?"))):
        queues.put(delay=3600)
        for args in (
            ["--queue", "normal", "--to-queue", "normal"],
            ["--to-url", queues.url],
            ["--to-url", alias],
        ):
            assert "onto itself" in queues.run("move", *args, "--yes", status=1).err
        assert queues.counts_of() == (0, 1, 0, 0)
    assert redis_client.keys("*probes*") == []


def test_what_the_target_cannot_hold_stays(cli, disk, queues_at, redis_server, redis_client):
    laravel = queues_at(redis_server.url("laravel-redis"))
    disk.put("good", type="Mail", payload={"to": "a"})
    disk.put("huge", payload=["x" * 20_000])
    disk.put_bytes(b"not json")
    result = cli(disk.url + "&max_message_bytes=1000", "move", "--to-url", laravel.url, "--yes", status=1)
    assert "Could not move 2 messages" in result.err
    assert disk.counts_of() == (2, 0, 0, 0)
    job = json.loads(redis_client.lpop("queues:normal"))
    assert (job["uuid"], job["job"], job["data"]) == ("good", "Mail", {"to": "a"})


def test_what_php_cannot_read_stays_out_of_its_queues(disk):
    disk.put("big", "celery", payload=[2**70])
    assert "Left 'big' in celery" in disk.run("move", "--to-queue", "normal", "--yes", status=1).err
    assert disk.ids("ready", "celery") == ["big"]


class Plain:
    def serialize(self, message):
        return message.type

    def unserialize(self, body):
        return Message(body.decode())


def test_a_custom_serializer_carries_over(cli, disk, other):
    disk.put_bytes(b"job")
    app = Celery(broker=disk.url, set_as_current=False)
    app.conf.broker_transport_options = {"serializer": Plain}
    cli(app, "move", "--to-url", other.url, "--yes")
    assert [each.body for each in other.stored("ready")] == [b"job"]


def test_a_worker_cannot_take_a_message_that_is_being_moved(disk, other, before_put):
    disk.put()
    taken = []
    before_put(lambda: taken.extend(disk.store.claim(["normal"], 1, fresh=True)))
    disk.run("move", "--to-url", other.url, "--yes")
    assert (taken, disk.counts_of(), other.counts_of()) == ([], (0, 0, 0, 0), (1, 0, 0, 0))


def test_a_delayed_message_taken_meanwhile_is_reported(disk, other, before_put):
    disk.put(delay=3600)
    before_put(lambda: disk.broker.browser.revive(disk.stored("delayed")[0]))
    assert "may run twice" in disk.run("move", "--to-url", other.url, "--yes").out


@pytest.mark.parametrize("delay", [None, 3600])
def test_a_target_that_fails_costs_nothing(redis, other, before_put, delay):
    def fail():
        raise StoreUnavailable("It is down")

    redis.put(delay=delay)
    before = redis.counts_of()
    before_put(fail)
    result = redis.run("move", "--to-url", other.url, "--yes", status=1)
    assert (result.out, redis.counts_of()) == ("Moved 0 of 1 message.\n", before)


def test_ctrl_c_finishes_the_batch_in_hand_and_counts_it(redis, other, before_put):
    for _ in range(101):
        redis.put()
    signals = [signal.SIGINT]
    before_put(lambda: signals and os.kill(os.getpid(), signals.pop()))
    result = redis.run("move", "--to-url", other.url, "--yes", status=130)
    assert result.out == "Moved 100 of 101 messages.\n"
    assert (redis.counts_of(), other.counts_of()) == ((1, 0, 0, 0), (100, 0, 0, 0))


@pytest.mark.parametrize(("error", "moved"), [(StoreUnavailable, 2), (SerializeError, 4)])
def test_only_what_a_failed_batch_stored_leaves_the_source(redis, other, before_put, error, moved):
    bodies, puts = {redis.put() for _ in range(5)}, itertools.count()

    def refuse_the_third():
        if next(puts) in (2, 3):
            raise error("Not this one")

    before_put(refuse_the_third)
    result = redis.run("move", "--to-url", other.url, "--yes", status=1)
    assert (result.out, redis.counts_of()) == (f"Moved {moved} of 5 messages.\n", (5 - moved, 0, 0, 0))
    assert sorted(each.body for each in redis.stored("ready") + other.stored("ready")) == sorted(bodies)


def test_a_killed_move_loses_nothing(project, disk, other):
    bodies = {disk.put() for _ in range(5)}
    code = """if True:
        import os, celery.bin.celery, kombu_hermes.stores.filesystem.store as disk
        disk.FilesystemStore.put_many = lambda *args: os.kill(os.getpid(), 9)
        celery.bin.celery.main()
    """
    killed = project.python("-c", code, "-b", disk.url, "hermes", "move", "--to-url", other.url, "--yes")
    assert (killed.returncode, disk.counts_of()) == (-9, (0, 0, 5, 0))
    assert "--recover" in disk.run("move", "--to-url", other.url, "--yes").err
    disk.run("move", "--to-url", other.url, "--yes", "--recover")
    assert ({each.body for each in other.stored("ready")}, disk.counts_of()) == (bodies, (0, 0, 0, 0))


@each_backend()
def test_ready_messages_leave_any_store(queues, other):
    for number in range(12):
        queues.put(payload={"n": number})
    wait_until(lambda: queues.counts_of()[0] == 12)
    for limit, moved in ((1, 1), (100, 11)):
        args = "--queue", "normal", "--to-url", other.url, "--limit", limit, "--yes", "--json"
        assert queues.run("move", *args).json["done"] == moved
    assert sorted(row["payload"]["n"] for row in contents(other).values()) == list(range(12))
    wait_until(lambda: queues.counts_of() == (0, 0, 0, 0))


@pytest.mark.xdist_group("sqs")
def test_without_a_browser_failed_messages_are_a_queue_and_filters_are_refused(queues_at, sqs_url):
    sqs = queues_at(sqs_url)
    sqs.put(failure="why")
    assert "cannot pick" in sqs.run("move", "--type", "job", "--to-queue", "high", status=1).err
    assert "--queue normal-failed" in sqs.run("move", "--to-queue", "high").err
    sqs.run("move", "--queue", "normal-failed", "--to-queue", "normal", "--yes")
    assert sqs.counts_of() == (1, 0, 0, 0)


@pytest.mark.xdist_group("sqs")
def test_without_a_browser_a_refused_message_returns_and_a_lane_is_kept(queues_at, sqs_url, other):
    sqs = queues_at(sqs_url)
    sqs.store.put("celery", sqs.broker.pack("celery", Message("a"), {"v": 1, "properties": {"priority": 4}}))
    sqs.store.put("celery", Item(sqs.broker.pack("celery", Message("b", ["x" * 999])).body, time.time()))
    sqs.run("move", "--to-url", other.url + "&max_message_bytes=500", "--yes", status=1)
    assert [each.lane for each in other.stored("ready", "celery")] == [4]
    assert sqs.counts_of("celery") == (1, 0, 0, 0)


@pytest.mark.xdist_group("rabbitmq")
def test_a_failed_rabbitrun_job_is_replayed_as_it_was_with_no_warning(queues_at, rabbit):
    queues, body = queues_at(rabbit.url("rabbitrun-amqp")), b'{"id":7,"payload":{},"queue":"normal"}'
    queues.put_bytes(body, "normal-failed")
    assert "Warning" not in queues.run("move", "-Q", "normal-failed", "--to-queue", "normal", "--yes").err
    assert rabbit.take("normal").body == body


@each_backend("browser", "records", "handlers")
def test_a_revoked_task_is_listed_as_such_wherever_it_is_moved(queues, other):
    for id in ("revoked", "wanted"):
        other.put(id, delay=3600)
    revoke(other, "revoked")
    for source, target in ((other, queues), (queues, other)):
        revokes.forget(target.store.records, "revoked")
        source.run("move", "--to-url", target.url, "--yes")
        assert {id: row["revoked"] for id, row in contents(target).items()} == {
            "revoked": True,
            "wanted": False,
        }
    assert other.run("list").out.count(" revoked") == 1
    assert "It will not run" in other.run("show", "revoked").out


def test_a_worker_drops_a_task_that_was_revoked_before_its_move(disk, other, project):
    project.write_app("@app.task(name='job')\ndef job(name): note(name)", other.url)
    app = disk.app()
    for name in ("revoked", "wanted"):
        app.send_task("job", [name], task_id=name, countdown=0.5)
    close_pools(app)
    revoke(disk, "revoked")
    disk.run("move", "--to-url", other.url, "--yes")
    project.worker()
    project.wait_until(lambda: project.notes() and other.counts_of("celery") == (0, 0, 0, 0))
    assert project.notes() == ["wanted"]


@each_backend(only={"sqs"})
def test_a_revoked_task_is_not_moved_to_where_it_would_run(disk, queues):
    disk.put("revoked", delay=600)
    revoke(disk, "revoked")
    assert "It is revoked" in disk.run("move", "--to-url", queues.url, "--yes", status=1).err
    assert (disk.ids("delayed"), queues.counts_of()) == (["revoked"], (0, 0, 0, 0))
