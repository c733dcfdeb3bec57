"""A real worker, by each way to reach a server."""

import ssl
import tempfile

import pytest

from tests.stores.redis.helpers import ACL_RIGHTS, php_body
from tests.stores.redis.tls import start_with_tls
from tests.stores.redis.workers import assert_serves, write_app


def test_over_tls_as_an_acl_user_with_a_prefix(start_redis, project, tmp_path):
    user = ("--requirepass", "other", "--user", "jobs", "on", ">p@ss/w0rd", *ACL_RIGHTS.split())
    port, certificate, _ = start_with_tls(start_redis, tmp_path, *user)
    url = f"hermes-rediss://jobs:p%40ss%2Fw0rd@127.0.0.1:{port}/1?ssl_ca_certs={certificate}"
    write_app(project, url, global_keyprefix="app:")
    worker = project.worker("-E", pool="prefork", social=True)
    assert_serves(project, worker)
    assert "w0rd" not in worker.log
    assert "Redis at" not in worker.log


def test_over_tls_by_broker_use_ssl(start_redis, project, tmp_path):
    port, certificate, _ = start_with_tls(start_redis, tmp_path)
    settings = {"ssl_cert_reqs": int(ssl.CERT_REQUIRED), "ssl_ca_certs": certificate}
    write_app(project, f"hermes-redis://127.0.0.1:{port}", {"broker_use_ssl": settings})
    assert_serves(project, project.worker(pool="gevent"))


def test_over_a_unix_socket(start_redis, project):
    with tempfile.TemporaryDirectory() as short:  # A socket's path has about 100 bytes at most.
        start_redis("--unixsocket", f"{short}/redis.sock")
        write_app(project, f"hermes-redis://{short}/redis.sock?virtual_host=2")
        assert_serves(project, project.worker())


def test_a_worker_with_the_wrong_password_stops_and_does_not_show_it(start_redis, project):
    write_app(project, f"hermes-redis://:hunter2@127.0.0.1:{start_redis('--requirepass', 'secret').port}")
    worker = project.worker(wait=False)
    assert worker.wait() != 0
    assert "refused the login" in worker.log
    assert "hunter2" not in worker.log


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_bare_sadd_wakes_a_worker_that_would_otherwise_sleep_for_an_hour(
    redis_url, redis_client, project, pool
):
    write_app(project, redis_url, polling_interval=3600)
    with (project.path / "app.py").open("a") as app:
        app.write("from kombu_hermes.stores.redis import waker\nwaker.LONGEST_TRACKED_SLEEP = 3600\n")
    project.worker(pool=pool)
    for number in range(10):
        project.wait_until(lambda: redis_client.info("stats")["tracking_total_keys"] >= 8)
        redis_client.sadd("hermes", php_body(number))
        project.wait_for_notes(number + 1)
    assert project.notes() == list(range(10))
