import pytest

from tests.store_fixtures import each_backend
from tests.store_fixtures.laravel_sql import ON_SERVERS

each_database = each_backend(only=["laravel_sql", *ON_SERVERS])
on_servers = each_backend(only=ON_SERVERS)
on_sqlite = each_backend(only=["laravel_sql"])


@pytest.fixture
def site(request, backend):
    """A Laravel application on the test's database."""
    return request.getfixturevalue(f"{backend.name}_site")


@pytest.fixture
def broker(site, open_broker):
    return open_broker(site.url)


def take(broker, queue="default", limit=100):
    return broker.store.claim([queue], limit, fresh=True)
