"""A real worker, when Redis or the way to it breaks."""

import pytest

from kombu_hermes.stores.redis import steps
from tests.stores.redis.helpers import counts_of, php_body
from tests.stores.redis.sentinel import start_trio
from tests.stores.redis.workers import assert_serves, write_app

EMPTY = (0, 0, 0, 0)


@pytest.mark.parametrize("pool", ["prefork", "gevent", pytest.param("solo", marks=pytest.mark.long)])
def test_a_task_that_ends_while_redis_restarts_is_acked_and_runs_once(start_redis, connect, project, pool):
    server = start_redis("--appendonly", "yes", "--appendfsync", "always")
    write_app(project, server.url())
    worker = project.worker(pool=pool)
    with server.client() as client:
        client.sadd("hermes", php_body("slow"))
    project.wait_for_notes(1)
    server.kill()
    project.open_gate("go")
    worker.wait_for_log("Cannot reach Redis")
    server.start()
    broker = connect(server.url())
    worker.wait_for(lambda: counts_of(broker, "hermes") == EMPTY, timeout=25)  # Before the lease would end.
    assert_serves(project, worker)
    assert project.notes().count("slow") == 1


def test_a_worker_resumes_on_a_redis_that_comes_back_empty(start_redis, project):
    server = start_redis()
    write_app(project, server.url())
    worker = project.worker(pool="threads")
    server.kill()
    server.start()
    assert_serves(project, worker)


def test_a_worker_waits_for_redis_and_outlasts_a_restart_while_it_greets_others(start_redis, project):
    server = start_redis()
    server.kill()
    write_app(project, server.url())
    worker = project.worker(pool="prefork", social=True, wait=False)
    worker.wait_for_log("Cannot reach Redis")
    server.start()
    worker.wait_for_log("mingle: searching")
    server.kill()
    worker.wait_for(lambda: "Cannot reach Redis" in worker.log.partition("mingle: searching")[2])
    server.start()
    worker.wait_for_log(" ready.")
    assert_serves(project, worker)


def test_a_worker_starts_although_each_step_of_its_start_is_cut_off(proxy, project):
    markers = [b"celery.pidbox", steps.DECLARE.sha, b"records:paused", b"TRACKING", steps.CLAIM.sha]
    pending = dict.fromkeys(markers, 2)  # A call is sent twice before it fails.

    def loses(request):
        for marker in markers:
            if pending[marker] and marker in request:
                pending[marker] -= 1
                return "request"
        return None

    proxy.loses = loses
    write_app(project, proxy.url)
    worker = project.worker()
    assert_serves(project, worker)
    assert not any(pending[marker] == 2 for marker in markers)


def test_dropped_connections_and_flushed_scripts_neither_lose_nor_repeat_a_task(
    proxy, project, broker, redis_client
):
    write_app(project, proxy.url, visibility_timeout=3)
    worker = project.worker(pool="prefork")
    expected = []

    def run_one(name):
        expected.append(name)
        redis_client.sadd("hermes", php_body(name))
        worker.wait_for(lambda: name in project.notes() and counts_of(broker, "hermes") == EMPTY)

    run_one("first")
    for lost, step, times in [("reply", "CLAIM", 1), ("request", "ACK", 1), ("request", "ACK", 2)]:
        pending = proxy.lose(lost, getattr(steps, step).sha, times)
        run_one(f"{lost} of {step} lost {times} times")
        assert pending == []

    # Every claim's reply is lost until the message is in flight: only its lease can bring it back.
    proxy.loses = lambda request: "reply" if steps.CLAIM.sha in request else None
    redis_client.sadd("hermes", php_body("stranded"))
    expected.append("stranded")
    worker.wait_for(
        lambda: counts_of(broker, "hermes") == (0, 0, 1, 0) and "Cannot reach Redis" in worker.log
    )
    proxy.loses = lambda request: None
    worker.wait_for(lambda: "stranded" in project.notes())

    redis_client.script_flush()
    run_one("after a flush")
    assert project.notes() == expected


def test_a_worker_follows_sentinel_to_the_new_master(start_redis, connect, project):
    master, replica, sentinel = start_trio(start_redis)
    stopped = start_redis()
    stopped.kill()
    url = ";".join(each.url("hermes-sentinel") for each in (stopped, sentinel))
    write_app(project, url, master_name="jobs")
    worker = project.worker(pool="prefork")
    with master.client() as client:
        client.sadd("hermes", php_body("slow"))
    project.wait_for_notes(1)
    promoted = connect(replica.url())
    worker.wait_for(lambda: counts_of(promoted, "hermes") == (0, 0, 1, 0))
    master.kill()
    project.open_gate("go")
    worker.wait_for(lambda: counts_of(promoted, "hermes") == EMPTY)
    assert_serves(project, worker)
    assert project.notes().count("slow") == 1


def test_a_worker_starts_on_a_full_redis_and_drains_it_and_stores_a_retry(start_redis, connect, project):
    server = start_redis()
    broker = connect(server.url())
    write_app(project, server.url())
    with server.client() as client:
        client.sadd("high", *map(php_body, range(20)))
        client.config_set("maxmemory", 1)
        worker = project.worker("-E", social=True)
        worker.wait_for(lambda: counts_of(broker, "high") == EMPTY)
        assert sorted(project.notes()) == list(range(20))

        client.eval("redis.call('DEL', 'x') redis.call('SADD', 'high', ARGV[1])", 0, php_body(type="flaky"))
        worker.wait_for(lambda: "try 1" in project.notes() and counts_of(broker, "high") == EMPTY)
        client.config_set("maxmemory", 0)
    assert_serves(project, worker)


def test_a_worker_does_not_start_on_a_key_of_the_wrong_type(redis_url, redis_client, project):
    redis_client.zadd("hermes", {php_body(): 0})
    write_app(project, redis_url)
    worker = project.worker(wait=False)
    assert worker.wait() != 0
    assert "set the option layout='zset'" in worker.log


def test_a_running_worker_names_a_key_of_the_wrong_type_and_carries_on(redis_url, redis_client, project):
    write_app(project, redis_url)
    worker = project.worker()
    redis_client.lpush("high", "kombu's")
    worker.wait_for_log("'high' holds a list, where a set belongs. kombu's own redis:// transport")
    redis_client.sadd("hermes", php_body("beside it"))
    assert project.wait_for_notes(1) == ["beside it"]
    assert redis_client.rpop("high") == b"kombu's"
    assert_serves(project, worker)


def test_a_worker_does_not_start_without_lua(start_redis, project):
    server = start_redis("--rename-command", "EVAL", "", "--rename-command", "EVALSHA", "")
    write_app(project, server.url())
    worker = project.worker(wait=False)
    assert worker.wait() != 0
    assert "does not run Lua scripts" in worker.log


def test_a_worker_polls_where_tracking_is_refused_and_says_so_once(start_redis, project):
    write_app(project, start_redis("--rename-command", "CLIENT", "").url(), polling_interval=0.1)
    worker = project.worker(pool="prefork")
    assert_serves(project, worker)
    assert worker.log.count("refuses CLIENT TRACKING") == 1
