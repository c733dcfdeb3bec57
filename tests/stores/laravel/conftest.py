import pytest

KEY = "laravel_database_queues:default"


@pytest.fixture
def broker(laravel_url, open_broker):
    return open_broker(laravel_url)


def take(broker, queue="default", limit=100):
    return broker.store.claim([queue], limit, fresh=True)


def lapse(client):
    """End every reservation on the default queue."""
    client.zadd(f"{KEY}:reserved", dict.fromkeys(client.zrange(f"{KEY}:reserved", 0, -1), 1))
