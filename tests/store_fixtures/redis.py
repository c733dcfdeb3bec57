import os

import pytest

from tests.store_fixtures import Backend
from tests.support.processes import Process, free_port, require

BACKENDS = [Backend("redis", lacks=frozenset({"ordered"})), Backend("redis_zset")]
#: A program's name or path. Another build of Redis, or valkey-server, can take the place of Debian's.
SERVER = os.environ.get("HERMES_TEST_REDIS_SERVER") or "redis-server"


class RedisServer:
    """The server on a free loopback port. ``settings`` are its command-line options."""

    def __init__(self, directory, *settings):
        require(SERVER)
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.port = free_port()
        self.process = None
        self._settings = settings

    def command(self):
        basics = ("--port", self.port, "--bind", "127.0.0.1", "--dir", self.directory, "--save", "")
        return (SERVER, *basics, *self._settings)

    def start(self):
        """Start, or start again on the same port and directory."""
        self.process = Process(self.command(), self.directory / "redis.log")
        self.process.wait_for(self._answers)
        return self

    def _answers(self):
        import redis

        probe = redis.Connection(host="127.0.0.1", port=self.port, protocol=2)
        try:
            probe.send_command("PING")
            probe.read_response()
        except redis.AuthenticationError:  # Valkey asks for the password while redis-py is still connecting.
            pass
        except redis.ConnectionError:
            return False
        finally:
            probe.disconnect()
        return True

    def kill(self):
        self.process.kill()

    def url(self, scheme="hermes-redis", db=0):
        return f"{scheme}://127.0.0.1:{self.port}/{db}"

    def client(self, **options):
        """A plain redis-py client, for the caller to close."""
        import redis

        return redis.Redis("127.0.0.1", self.port, protocol=2, **options)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by the tests of one process. One that stops or reconfigures Redis starts its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_client(redis_server):
    """A client of the shared server, which is emptied first."""
    with redis_server.client() as client:
        client.flushall()
        yield client


@pytest.fixture
def redis_url(redis_server, redis_client):
    return redis_server.url()


@pytest.fixture
def redis_zset_url(redis_url):
    return f"{redis_url}?layout=zset"
