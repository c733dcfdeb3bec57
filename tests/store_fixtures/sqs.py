import os
import sys
import uuid
from pathlib import Path

import pytest

from tests.store_fixtures import Backend
from tests.support.processes import Process, free_port, is_listening

BACKENDS = [
    Backend(
        "sqs",
        lacks=frozenset({"ordered", "lanes", "strict", "records", "browser", "exact", "signal"}),
        group="sqs",
    )
]
SERVER = Path(__file__).parents[1] / "stores" / "sqs" / "moto_server.py"


def aws_environment(port):
    """Everything boto3 would otherwise look for, so that it talks to this port and nothing else."""
    return {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture(scope="session")
def moto_port(tmp_path_factory):
    port = free_port()
    log = tmp_path_factory.mktemp("moto") / "log"
    with Process([sys.executable, SERVER, port], log, aws_environment(port)) as server:
        server.wait_for(lambda: is_listening(port))
        yield port


@pytest.fixture
def sqs_prefix(moto_port, monkeypatch):
    """A queue name prefix that no other test has. Points boto3 at moto, here and in subprocesses."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws_environment(moto_port).items():
        monkeypatch.setenv(name, value)
    return f"t{uuid.uuid4().hex[:8]}-"


@pytest.fixture
def sqs_url(sqs_prefix):
    return f"hermes-sqs://?queue_name_prefix={sqs_prefix}&wait_time_seconds=1"
