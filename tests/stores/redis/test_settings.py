"""Celery's settings beside the URL, and the result backend that shares the URL."""

import pickle
import tempfile

import pytest
from celery import Celery, chord

from kombu_hermes import ConfigurationError
from tests.stores.redis.helpers import ACL_RIGHTS, RESULT_RIGHTS
from tests.stores.redis.sentinel import SentinelServer
from tests.stores.redis.tls import start_with_tls

LOGIN = {"broker_user": "jobs", "broker_password": "p@ss/w"}


@pytest.fixture
def make_app():
    apps = []

    def make(url, backend=None, **conf):
        apps.append(Celery(broker=url, backend=backend, set_as_current=False))
        apps[-1].conf.update(conf)
        return apps[-1]

    yield make
    for app in apps:
        app.close()


def broker_of(app):
    return app.connection_for_write().clone().transport.broker


@pytest.mark.smoke
@pytest.mark.parametrize("scheme", ["hermes-redis", "laravel-redis"])
def test_the_login_port_and_database_can_come_from_settings(start_redis, make_app, scheme):
    server = start_redis("--requirepass", "other", "--user", "jobs", "on", ">p@ss/w", "~*", "+@all")
    make_app(f"{scheme}://127.0.0.1", broker_port=server.port, broker_vhost=3, **LOGIN).send_task("job")
    with server.client(db=3, password="other") as client:
        assert client.zcard("{celery}:ordered") == 1


@pytest.mark.parametrize(
    ("url", "conf", "filled"),
    [
        ("hermes-amqp://host", {"broker_vhost": "/1", **LOGIN}, "hermes-amqp://jobs:p%40ss%2Fw@host/%2F1"),
        ("hermes-redis://[::1]/?layout=zset", {"broker_vhost": "/3"}, "hermes-redis://[::1]/3?layout=zset"),
        (
            "hermes-redis://jobs@host/3",
            {"broker_vhost": "3", **LOGIN},
            "hermes-redis://jobs:p%40ss%2Fw@host/3",
        ),
        ("hermes-redis:///run/r.sock", {"broker_password": "p"}, "hermes-redis://:p@/run/r.sock"),
        ("hermes-sqs://", LOGIN, "hermes-sqs://jobs:p%40ss%2Fw@"),
        (
            "hermes-sentinel://a;hermes-sentinel://b?master_name=m",
            {"broker_port": 7},
            "hermes-sentinel://a:7;hermes-sentinel://b:7?master_name=m",
        ),
    ],
)
def test_settings_fill_in_what_the_url_leaves_out(make_app, url, conf, filled):
    assert broker_of(make_app(url, **conf)).url == filled


def test_the_connection_timeout_is_used_unless_an_option_gives_one(make_app):
    apps = (
        make_app(f"hermes-redis://{tail}", broker_connection_timeout=9)
        for tail in ("", "?socket_connect_timeout=2")
    )
    assert [broker_of(app).options.socket_connect_timeout for app in apps] == [9, 2]


@pytest.mark.parametrize("url", ["hermes://./queues", "hermes-sqs://"])
def test_a_connection_timeout_that_has_no_effect_warns(make_app, url):
    with pytest.warns(UserWarning, match="broker_connection_timeout has no effect"):
        broker_of(make_app(url, broker_connection_timeout=9))


@pytest.mark.parametrize(("tail", "database"), [("", 3), ("/0", 0), ("/2", 2), ("?virtual_host=0", 0)])
def test_results_go_to_redis_db_unless_the_url_names_a_database(make_app, tail, database):
    assert make_app(None, f"hermes-redis://host{tail}", redis_db=3).backend.connparams["db"] == database


@pytest.mark.parametrize(
    ("url", "name", "value"),
    [
        ("hermes://./queues", "broker_user", "jobs"),
        ("hermes://./queues", "broker_vhost", "3"),
        ("hermes-sqs://", "broker_vhost", "3"),
        ("hermes-redis://host", "broker_login_method", "PLAIN"),
        ("hermes-redis://host/0", "broker_vhost", "3"),
        ("hermes-redis://host?virtual_host=0", "broker_vhost", "3"),
        ("hermes-redis://:hunter2@host", "broker_password", "hunter3"),
        ("hermes-amqp://host:1", "broker_port", 2),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(make_app, url, name, value):
    with pytest.raises(ConfigurationError, match=name) as caught:
        broker_of(make_app(url, **{name: value}))
    assert "hunter" not in str(caught.value)


def assert_keeps_results(app):
    app.backend.mark_as_done("id", 5)
    assert app.backend.get_task_meta("id", cache=False)["result"] == 5
    app.backend.client.connection_pool.disconnect()


@pytest.mark.smoke
def test_one_url_with_options_serves_the_broker_and_the_results(start_redis, project):
    server = start_redis("--user", "jobs", "on", ">hunter2", *f"{ACL_RIGHTS} {RESULT_RIGHTS}".split())
    query = "global_keyprefix=app:&priorities=100:mail&layout=zset&visibility_timeout=60&socket_timeout=30"
    url = f"hermes-redis://jobs:hunter2@127.0.0.1:{server.port}/2?{query}"
    project.write_app(
        "@app.task(name='total')\ndef total(values):\n    return sum(values)", url, result_backend=url
    )
    worker, client = project.worker(), project.client()
    header = (client.signature("total", [[number, 1]]) for number in range(2))
    assert chord(header, client.signature("total"), app=client).delay().get(timeout=60) == 3
    with server.client(db=2) as plain:
        assert plain.keys("app:celery-task-meta-*")
    assert "hunter2" not in worker.log


def test_results_go_over_tls_and_a_unix_socket(start_redis, make_app, tmp_path):
    port, certificate, _ = start_with_tls(start_redis, tmp_path)
    assert_keeps_results(make_app(None, f"hermes-rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}"))
    with pytest.raises(Exception, match="certificate verify failed"):
        make_app(None, f"hermes-rediss://127.0.0.1:{port}").backend.client.ping()
    with tempfile.TemporaryDirectory() as short:
        server = start_redis("--unixsocket", f"{short}/redis.sock")
        assert_keeps_results(make_app(None, f"hermes-redis://{short}/redis.sock?virtual_host=2"))
        with server.client(db=2) as client:
            assert client.keys() == [b"celery-task-meta-id"]


def test_results_follow_the_sentinels_with_the_brokers_settings(start_redis, make_app):
    master = start_redis("--requirepass", "masters")
    lines = (f"sentinel monitor jobs 127.0.0.1 {master.port} 1", "sentinel auth-pass jobs masters")
    sentinel = start_redis(*lines, kind=SentinelServer)
    url = ";".join([f"hermes-sentinel://127.0.0.1:{sentinel.port}/1"] * 2)
    conf = {"broker_password": "masters", "broker_transport_options": {"master_name": "jobs"}}
    assert_keeps_results(make_app(url, url, **conf))
    with master.client(db=1, password="masters") as client:
        assert client.keys() == [b"celery-task-meta-id"]


def test_a_pickled_backend_keeps_its_url(make_app):
    backend = pickle.loads(pickle.dumps(make_app(None, "hermes-redis://host:7/3").backend))
    assert [backend.connparams[name] for name in ("host", "port", "db")] == ["host", 7, 3]
