"""URLs and options, and each way to reach a server."""

import re
import ssl
import tempfile
import traceback

import pytest

from kombu_hermes.errors import ConfigurationError, StoreError, StoreUnavailable
from tests.manual.pages import ROOT
from tests.stores.redis.helpers import ACL_RIGHTS, RESULT_RIGHTS, consume, counts_of, put, settle_down
from tests.stores.redis.sentinel import SentinelServer
from tests.stores.redis.tls import start_with_tls


def assert_works(broker):
    settle_down(broker.store, "hermes")
    assert broker.store.fileno() is not None
    body = put(broker, "hermes")
    claim = consume(broker.store, "hermes", timeout=4)
    broker.store.ack(claim)
    assert (claim.body, counts_of(broker, "hermes")) == (body, (0, 0, 0, 0))


@pytest.mark.parametrize("tail", ["/3", "/3/", "?virtual_host=3"])
def test_the_database_comes_from_the_url(connect, redis_server, tail):
    put(connect(f"hermes-redis://127.0.0.1:{redis_server.port}{tail}"), "hermes")
    with redis_server.client(db=3) as client:
        assert client.keys() == [b"hermes"]


def test_a_path_with_no_host_is_a_unix_socket(start_redis, connect):
    with tempfile.TemporaryDirectory() as short:  # A socket's path has about 100 bytes at most.
        start_redis("--unixsocket", f"{short}/redis.sock")
        assert_works(connect(f"hermes-redis://{short}/redis.sock?virtual_host=2"))


def test_the_rights_that_are_tested_are_those_in_the_manual():
    page = " ".join((ROOT / "docs" / "redis.rst").read_text("utf-8").split())
    assert f":: {ACL_RIGHTS} Results" in page
    assert f"``{RESULT_RIGHTS}``" in page


def test_an_acl_user_needs_only_the_documented_rights(start_redis, connect):
    server = start_redis("--requirepass", "other", "--user", "jobs", "on", ">p@ss/w", *ACL_RIGHTS.split())
    url = f"hermes-redis://jobs:p%40ss%2Fw@127.0.0.1:{server.port}/1"
    broker = connect(url, global_keyprefix="app:", client_name="tests")
    assert_works(broker)
    put(broker, "high", delay=60)
    assert (broker.store.queues(), broker.store.purge("high")) == (["high"], 1)
    with pytest.raises(StoreError, match="permissions"):
        put(connect(url), "hermes")


@pytest.mark.parametrize("login", ["", ":hunter2@", "nobody:hunter2@"])
def test_a_refused_login_is_a_lasting_error_without_the_password(start_redis, connect, login):
    server = start_redis("--requirepass", "secret")
    broker = connect(f"hermes-redis://{login}127.0.0.1:{server.port}")
    with pytest.raises(StoreError, match="refused the login") as caught:
        broker.store.connect()
    assert not isinstance(caught.value, StoreUnavailable)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_tls_checks_the_certificate_and_the_name_unless_told_not_to(start_redis, connect, tmp_path):
    port, certificate, key = start_with_tls(start_redis, tmp_path)
    url = f"hermes-rediss://127.0.0.1:{port}"
    assert_works(connect(f"{url}?ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}"))
    assert_works(connect(f"{url}?ssl_cert_reqs=CERT_NONE"))
    broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": certificate}
    assert_works(connect(url.replace("rediss", "redis"), ssl=broker_use_ssl))
    for untrusted in (url, f"hermes-rediss://localhost:{port}?ssl_ca_certs={certificate}"):
        with pytest.raises(StoreError, match="certificate verify failed"):
            connect(untrusted).store.connect()


def test_sentinels_are_asked_in_turn_with_a_login_of_their_own(start_redis, connect):
    master = start_redis("--requirepass", "masters")
    sentinel = start_redis(
        "requirepass sentinels",
        f"sentinel monitor jobs 127.0.0.1 {master.port} 1",
        "sentinel auth-pass jobs masters",
        kind=SentinelServer,
    )
    stopped = start_redis()
    stopped.kill()
    url = ";".join(f"hermes-sentinel://:masters@127.0.0.1:{each.port}/1" for each in (stopped, sentinel))
    options = {"master_name": "jobs", "sentinel_kwargs": {"password": "sentinels"}}
    assert_works(connect(url, **options))
    for change, complaint in [
        ({"master_name": "typo"}, "No such master"),
        ({"min_other_sentinels": 1}, "min_other_sentinels"),
        ({"sentinel_kwargs": None}, "Authentication required"),
    ]:
        with pytest.raises(StoreUnavailable, match=complaint):  # The stopped one may come back.
            connect(url, **options | change).store.connect()
        with pytest.raises(StoreError, match=complaint) as caught:
            connect(url.partition(";")[2], **options | change).store.connect()
        assert isinstance(caught.value, StoreUnavailable) == ("min_other_sentinels" in change)


@pytest.mark.parametrize(
    ("url", "options", "complaint"),
    [
        ("hermes-redis://host/zero", {}, "database number"),
        ("hermes-redis://host:port", {}, "bad host or port"),
        ("hermes-redis://:hunter2/x@host", {}, "%2F"),
        ("hermes-redis://a;hermes-redis://b", {}, "Only a Sentinel URL"),
        ("hermes-sentinel://host", {}, "'master_name'"),
        ("hermes-redis://host?ssl_ca_certs=x", {}, "needs TLS"),
        ("hermes-rediss://host?ssl_cert_reqs=maybe", {}, "'ssl_cert_reqs'"),
        ("hermes-rediss://host?ssl=1", {}, "cannot come from a URL"),
        ("hermes-rediss://host", {"ssl": {"ca_certs": "x"}}, "ssl_* names"),
        ("hermes-rediss://host?ssl_ca_certs=missing.pem", {}, "'ssl_ca_certs': cannot read"),
        ("hermes-redis://host", {"ssl": {"ssl_keyfile": "missing.pem"}}, "'ssl_keyfile': cannot read"),
        ("hermes-redis://host", {"socket_keepalive_options": {"TCP_KEEPIDLE": 60}}, "expected numbers"),
        ("hermes-redis://host", {"layout": "hash"}, "set, zset or list"),
        ("hermes-redis://host", {"layout": "stream"}, "RedisProxyStreamDriver"),
        ("hermes-redis://host", {"schedule_key": ""}, "'schedule_key'"),
        ("hermes-redis://host", {"stats_key": "stats"}, "layout='zset'"),
        ("hermes-redis://host", {"priorities": {100: "hermes_schedule"}}, "another use"),
    ],
)
def test_a_bad_url_or_option_is_named_before_any_connection(open_broker, url, options, complaint):
    with pytest.raises(ConfigurationError, match=re.escape(complaint)) as caught:
        open_broker(url, **options)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
