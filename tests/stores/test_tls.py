"""A certificate that is not trusted is a refusal, which no store may report as an outage."""

import pytest

from kombu_hermes import StoreError, StoreUnavailable
from tests.store_fixtures.redis import RedisServer
from tests.store_fixtures.sqs import aws_environment
from tests.stores.redis.tls import start_with_tls


@pytest.fixture
def tls_server(request, tmp_path):
    """The handshake fails, so any server with TLS will do for any client. It wants a certificate too."""
    servers = []

    def start(*settings):
        servers.append(RedisServer(tmp_path, *settings).start())

    yield start_with_tls(start, tmp_path, "--tls-auth-clients", "yes", *getattr(request, "param", ()))
    servers[0].kill()


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("hermes-rediss://127.0.0.1:{port}", {}),
        ("laravel-rediss://127.0.0.1:{port}", {}),
        ("hermes-sentinel://127.0.0.1:{port}?master_name=jobs", {"sentinel_kwargs": {"ssl": True}}),
        ("hermes-amqps://127.0.0.1:{port}", {}),
        ("hermes-sqs://127.0.0.1:{port}?is_secure=true", {}),
        ("hermes-kafka://127.0.0.1:{port}?group_id=a", {"kafka_config": {"security.protocol": "ssl"}}),
    ],
)
def test_a_refused_handshake_is_no_outage(open_broker, tls_server, monkeypatch, url, options):
    port, _, _ = tls_server
    for name, value in (aws_environment(port) | {"AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("kombu_hermes.stores.kafka.producer.TIMEOUT_SECONDS", 1)
    with pytest.raises(StoreError, match="certificate") as caught:
        open_broker(url.format(port=port), **options).store.connect()
    assert not isinstance(caught.value, StoreUnavailable)


@pytest.mark.parametrize("tls_server", [("--tls-protocols", "TLSv1.2")], indirect=True)
def test_a_missing_client_certificate_is_no_outage(open_broker, tls_server):
    """In TLS 1.3 it is refused after the handshake, so the close can hide the reason."""
    port, certificate, _ = tls_server
    with pytest.raises(StoreError, match=r"was refused.*handshake failure") as caught:
        open_broker(f"hermes-rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}").store.connect()
    assert not isinstance(caught.value, StoreUnavailable)
