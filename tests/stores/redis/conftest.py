import pytest

from tests.store_fixtures.redis import RedisServer
from tests.stores.redis.helpers import PRIORITIES
from tests.stores.redis.proxy import Proxy


@pytest.fixture
def connect(redis_url, open_broker):
    return lambda url=redis_url, **options: open_broker(url, **{"priorities": PRIORITIES, **options})


@pytest.fixture
def broker(connect):
    return connect()


@pytest.fixture
def start_redis(tmp_path):
    """Start servers for this test alone."""
    started = []

    def start(*settings, kind=RedisServer):
        started.append(kind(tmp_path / f"redis{len(started)}", *settings))
        return started[-1].start()

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def proxy(redis_server, redis_client):
    with Proxy(redis_server.port) as proxy:
        yield proxy
